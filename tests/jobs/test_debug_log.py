import logging
import re

import pytest

from support.processes import run_python
from xlaplug import Coordinator

TASKS = """
import os
from xlaplug._base.isolation.parent import run_isolated
from xlaplug._base.log import logger

def outer(report):
    logger.debug("The child decides.")
    error = run_isolated("tasks:inner", {}, timeout=None).error
    report(quoted=error._upstream)

def inner(report):
    os.write(2, b"native output\\n")
    logger.debug("The grandchild decides.")
    os._exit(3)
"""
RUN = """
    from xlaplug._base.isolation.parent import run_isolated
    outcome = run_isolated("tasks:outer", {}, timeout=None)
    print(outcome.checked(), repr(outcome.log))
"""


@pytest.mark.parametrize(
    ("debug", "preparation", "expected"),
    [
        (1, "", ["The child decides.", "The grandchild decides."]),
        (0, "", []),
        (1, "os.close(2)", []),
    ],
    ids=["on", "off", "standard error is closed"],
)
def test_only_the_debug_lines_of_children_reach_the_user(site, debug, preparation, expected):
    site.file("tasks.py", TASKS)
    result = run_python("import os", preparation, RUN, bare=True, XLAPLUG_DEBUG=debug)
    assert result.stdout == "{'quoted': 'native output'} ''\n"
    assert re.sub(r"(?m)^xlaplug\[\d+\]: ", "", result.stderr).splitlines() == expected


def test_hosting_joining_and_leaving_are_logged_without_the_job_id(caplog, monkeypatch):
    monkeypatch.setenv("XLAPLUG_JOB_ID", "a-secret")
    with caplog.at_level(logging.DEBUG, "xlaplug"):
        Coordinator.start().close()
    steps = r"(?s)is joining.*hosts the coordinator.*on 127\.0\.0\.1.*has joined.*has left"
    assert re.search(steps, caplog.text)
    assert "a-secret" not in caplog.text

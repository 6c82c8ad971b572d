import os
import subprocess
import sys

import pytest

from support.jobs import eventually, is_gone, script
from xlaplug._base.isolation.bootstrap import python_command
from xlaplug._base.isolation.environment import temporary_variables


def test_a_child_imports_from_a_path_that_was_added_at_run_time(tmp_path, monkeypatch):
    (tmp_path / "late.py").write_text("def show(value): print(value, __debug__)")
    monkeypatch.setattr(sys, "path", [tmp_path, str(tmp_path), *sys.path])
    command = python_command("late:show", {"value": [1, None]}, "-O")
    assert subprocess.check_output(command, text=True) == "[1, None] False\n"


def test_an_isolated_child_ends_when_its_parent_is_killed(job, site):
    site.file("hang.py", "import time\ndef run(report): report(on=1); time.sleep(300)")
    code = """
        from xlaplug._base.isolation.parent import run_isolated
        run_isolated("hang:run", {}, timeout=None, on_report=lambda found: found and say("on"))
    """
    parent = job.run(sys.executable, "-c", script(code))
    parent.hear("on")
    (child,) = parent.handle.children()
    parent.handle.kill()
    eventually(lambda: is_gone(child))


@pytest.mark.parametrize("restore_all", [False, True])
def test_variables_are_restored_after_a_failure(restore_all):
    os.environ.update(ACME_OLD="old", ACME_REMOVED="kept")
    values = {"ACME_OLD": "new", "ACME_NEW": "new"}
    with pytest.raises(KeyError), temporary_variables(values, restore_all=restore_all) as before:
        assert (before["ACME_OLD"], os.environ["ACME_OLD"]) == ("old", "new")
        os.environ["ACME_ADDED"] = os.environ.pop("ACME_REMOVED")
        raise KeyError
    left = {name: value for name, value in os.environ.items() if name.startswith("ACME_")}
    assert left == {"ACME_OLD": "old", "ACME_REMOVED" if restore_all else "ACME_ADDED": "kept"}

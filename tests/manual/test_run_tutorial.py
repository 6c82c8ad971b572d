"""Follows docs/tutorials/run.md from top to bottom, and compares each output that it shows."""

import re
import subprocess
from pathlib import Path

from support.manual import ROOT, XLA_LOG_LINE

PAGE = (ROOT / "docs/tutorials/run.md").read_text()
STEP = re.compile(
    r"(?:Save this as `(\S+)`:\s+```python\n(.*?)```\s+)?"
    r"```sh\n(.*?)\n```(?:\s+```text\n(.*?)```)?",
    re.DOTALL,
)


def comparable(output):
    output = re.sub(r"process \d+ on [^)]+", "process N on HOST", output)
    # On a busy machine, the launcher may stop rank 0 while that is still exiting.
    output = output.replace(" The other ranks were stopped.", "")
    return re.sub(r"(?:^\[rank 0\]  .*\n)+", "...\n", output, flags=re.MULTILINE)


def test_each_step_prints_what_the_page_shows():
    install, *steps = STEP.findall(PAGE)
    # .ci/run installs the project in this way.
    assert install[2].endswith("pip install .")
    assert sum(bool(name) for name, *_ in steps) == PAGE.count("```python") > 0
    for name, code, command, shown in steps:
        if name:
            Path(name).write_text(code)
        result = subprocess.run(command, shell=True, capture_output=True, text=True, timeout=200)
        output = result.stdout + result.stderr
        assert not XLA_LOG_LINE.search(output), output
        # The page wraps a long line, and indents its rest.
        assert comparable(output) == comparable(shown.replace("\n    ", " ")), command
        assert result.returncode == (137 if command.endswith("crash") else 0), command

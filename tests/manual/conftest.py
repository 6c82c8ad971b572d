import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.manual import ROOT, XLA_LOG_LINE


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The reader's current folder and home, with this environment activated."""
    here = tmp_path / "my work"
    shutil.copytree(ROOT / "docs/examples", here / "docs/examples")
    monkeypatch.chdir(here)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    return here


@pytest.fixture
def shell():
    def run(command, status=0):
        result = subprocess.run(command, shell=True, capture_output=True, text=True, timeout=400)
        output = result.stdout + result.stderr
        assert (result.returncode, "Traceback" in output) == (status, False), command + output
        assert status or not XLA_LOG_LINE.search(output), command + output
        return output

    return run

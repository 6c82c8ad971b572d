import os
from pathlib import Path

import pytest

from support import miscompiling


@pytest.fixture
def buggy(tmp_path, monkeypatch):
    """Install the plugin `buggy` for child processes, and work in an empty folder."""
    (site := tmp_path / "site").mkdir()
    miscompiling.install(site)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, (site, Path(__file__).parents[1]))))
    monkeypatch.syspath_prepend(site)
    monkeypatch.chdir(tmp_path)

import os

from support.environments import paste
from xlaplug._doctor.suspects import closed_nodes, stale_folders


def test_variables_that_name_an_uninstalled_release(tmp_path):
    (tmp_path / "acme-7.1.1/llvm").mkdir(parents=True)
    os.environ["LLVM_PATH"] = str(tmp_path / "acme-7.1.0/llvm")
    os.environ["ACME_HOME"] = str(tmp_path / "gone")
    (finding,) = stale_folders("acme")
    paste(finding.command)
    assert os.environ["LLVM_PATH"] == str(tmp_path / "acme-7.1.1/llvm")
    assert "ACME_HOME" not in finding.message
    assert not list(stale_folders("acme"))


def test_a_node_that_this_user_may_not_open(machine):
    machine.file("dev/dri/renderD128")
    machine.file("dev/acme0")
    assert not list(closed_nodes("acme", "No devices found."))
    (machine.root / "dev/acme0").chmod(0)
    (finding,) = closed_nodes("acme", "No devices found.")
    assert finding.command.endswith("dev/acme0") and "renderD128" not in finding.message
    assert not list(closed_nodes("acme", "Out of memory."))

"""Common mistakes, and the advice that they get."""

from pathlib import Path

import numpy as np
import pytest

from support.command_line import call_cli, call_cli_without_child
from support.processes import document_of, run_python


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["launch", "-n", "1", "-o", "cpu_device_cont=2", "true"], "(from -o). Did you mean"),
        (["launch", "-n", "1", "--", "python job.py"], "as separate words"),
        (["run", "x.npy", "x.mlir"], "x.npy is an array. Name the program first"),
        (["run", "job.py"], "job.py is Python"),
        (["check", "acme"], "pip install ./acme"),
        (["check", "./acme"], "pip install ./acme"),
    ],
)
def test_a_mistake_gets_its_next_step(tmp_path, monkeypatch, arguments, advice):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", 1)
    Path("job.py").write_text("import jax\n")
    Path("acme").mkdir()
    Path("acme/pyproject.toml").touch()
    result = call_cli_without_child(*arguments)
    assert result.returncode == 1
    assert advice in result.stderr


def test_help_shows_a_switch_without_a_value():
    (line,) = [x for x in call_cli("run", "--help").stdout.splitlines() if "--json" in x]
    assert line.split()[:2] == ["--json", "Print"]


@pytest.mark.slow
def test_the_doctor_examines_the_plugin_that_jax_is_told_to_use():
    findings = document_of(call_cli("doctor", "--json", JAX_PLATFORMS="cuda"))["findings"]
    by_id = {finding["id"]: finding for finding in findings}
    assert by_id["plugin-not-installed"]["plugin"] == "cuda"
    assert by_id["jax-failed"]["caused_by"]


def test_public_modules_need_no_import_of_their_own():
    script = "import xlaplug; print(xlaplug.layer.include_path().name, xlaplug.spmd.Mesh.__name__)"
    assert run_python(script, bare=True).stdout == "include Mesh\n"

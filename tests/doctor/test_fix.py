"""`doctor --fix`, with the real pip and uv, on environments that these tests make."""

import json
import os
import pty
import subprocess
import sys
from unittest.mock import Mock

import pytest

from doctor.small_index import RealEnvironment, SmallIndex
from support.command_line import call_cli
from support.machine import write
from xlaplug._doctor.fixes.applying import fix_packages

SKEWED = {"jax": "0.10.2", "jaxlib": "0.9.0"}


@pytest.fixture
def index(tmp_path):
    index = SmallIndex(tmp_path / "index")
    index.jax("0.9.0", "0.10.2")
    return index


def skewed(tmp_path, tool):
    env = RealEnvironment(tmp_path / "it's [my] env", tool)
    env.install("--no-deps", "jax==0.10.2", "jaxlib==0.9.0")
    return env


def fix(env, *flags, stdin=subprocess.DEVNULL):
    command = [sys.executable, "-m", "xlaplug_cli", "doctor", "--python", env.python, "--fix"]
    return subprocess.run([*command, *flags], stdin=stdin, capture_output=True, text=True)


@pytest.mark.parametrize("tool", ["pip", "uv"])
def test_it_mends_the_environment_and_can_be_undone(index, tmp_path, tool):
    env = skewed(tmp_path, tool)
    os.environ["PIP_TARGET"] = str(tmp_path / "elsewhere")
    result = fix(env, "--yes", "--json")
    report = json.loads(result.stdout)
    (applied,) = report["fixes"]
    assert (result.returncode, applied["outcome"]) == (0, "done"), result.stderr
    assert applied["changes"] == {"jaxlib": ["0.9.0", "0.10.2"]}
    assert applied["command"] in result.stderr and applied["undo"] in result.stderr
    assert "version-skew" not in [finding["id"] for finding in report["findings"]]
    assert env.is_consistent() and not (tmp_path / "elsewhere").exists()

    del os.environ["PIP_TARGET"]
    subprocess.run(applied["undo"], shell=True, check=True)
    assert env.versions() == SKEWED


def test_without_a_terminal_it_changes_nothing(index, tmp_path):
    env = skewed(tmp_path, "uv")
    with write(tmp_path / "answers", "y\n").open() as answers:
        result = fix(env, stdin=answers)
    assert (result.returncode, env.versions()) == (1, SKEWED)
    assert "To undo it" in result.stderr and "Add --yes" in result.stderr


@pytest.mark.parametrize(("answer", "status"), [(b"y\n", 0), (b"\n", 1), (b"\x04", 1)])
def test_it_asks_in_a_terminal(index, tmp_path, answer, status):
    env = skewed(tmp_path, "uv")
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer)
    result = fix(env, stdin=terminal)
    os.close(keyboard), os.close(terminal)
    assert (result.returncode, env.versions() == SKEWED) == (status, bool(status))
    assert "Run this command?" in result.stderr
    assert ("jaxlib 0.9.0 -> 0.10.2" in result.stdout) == (status == 0)


def test_a_second_fault_is_mended_in_a_second_round(index, tmp_path):
    env = skewed(tmp_path, "uv")
    (env.site / "jax/__init__.py").unlink()
    report = json.loads(fix(env, "--yes", "--json").stdout)
    assert [x["finding"] for x in report["fixes"]] == ["version-skew", "package-files-missing"]
    assert (env.site / "jax/__init__.py").exists()


def test_an_installer_that_fails(index, tmp_path):
    env = skewed(tmp_path, "uv")
    next(index.folder.glob("jaxlib-0.10.2*")).unlink()
    result = fix(env, "--yes")
    assert (result.returncode, env.versions()) == (1, SKEWED)
    assert "The installer ended with status" in result.stdout


def test_pips_settings_cannot_send_packages_elsewhere(index, tmp_path):
    env = skewed(tmp_path, "pip")
    settings = write(tmp_path / "pip.conf", f"[install]\ntarget = {tmp_path / 'elsewhere'}")
    os.environ["PIP_CONFIG_FILE"] = str(settings)
    assert "install.target" in fix(env, "--yes").stdout
    assert not (tmp_path / "elsewhere").exists()


def test_uvs_settings_cannot_send_packages_elsewhere(index, tmp_path):
    env = skewed(tmp_path, "uv")
    with (index.folder / "uv.toml").open("a") as settings:
        settings.write(f"\n[pip]\ntarget = '{tmp_path / 'elsewhere'}'")
    assert "`target` sends packages elsewhere" in fix(env, "--yes").stdout
    assert not (tmp_path / "elsewhere").exists()


def test_an_interrupted_examination_keeps_the_way_back(index, tmp_path):
    env = skewed(tmp_path, "uv")
    examine = Mock(side_effect=[env.examine().diagnosis, KeyboardInterrupt])
    diagnosis = fix_packages(examine, lambda *_: True)
    assert not diagnosis.healthy and diagnosis.fixes[0].undo.endswith("jaxlib==0.9.0")


def test_other_commands_are_only_printed(index, tmp_path):
    env = RealEnvironment(tmp_path / "env", "uv")
    env.install("jax==0.10.2")
    leftover = write(env.site / "~axlib/_jax.so")
    result = fix(env, "--yes")
    assert leftover.exists() and "rm -r" in result.stdout
    assert "no fault has a package command" in result.stderr


@pytest.mark.parametrize("flags", [["--yes"], ["--fix", "--distributed"]])
def test_flags_that_do_not_go_together(flags):
    assert call_cli("doctor", *flags).returncode == 2

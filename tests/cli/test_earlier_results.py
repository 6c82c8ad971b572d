"""A command that fails, or whose output is one of its inputs, destroys no file."""

import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from support.command_line import call_cli, call_cli_without_child
from support.processes import document_of, run_cli
from support.programs import DOUBLE
from xlaplug import errors
from xlaplug._programs.npy_files import write_arrays
from xlaplug._runtime.compiled import CompiledProgram, MemoryUse

EARLIER = '{"results": []}'
CLIENT = "import os, xlaplug; xlaplug.create_client('lib.so')"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, fake):
    monkeypatch.chdir(tmp_path)
    Path("earlier").write_text(EARLIER)
    Path("link").symlink_to("earlier")
    Path("known").write_text("devices-3")
    Path("p.mlir").write_text(DOUBLE)
    Path("train.py").write_text(CLIENT)
    Path("plugin.json").write_text('{"library_path": "lib.so"}')
    Path("lib.npy").symlink_to(shutil.copy(fake, "lib.so"))
    np.save("x.npy", np.ones(8, np.float32))


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize(
    ("command", "status"),
    [([sys.executable, "trian.py"], 2), (["sh", "-c", "kill $$"], 143), (["true"], 0)],
    ids=["mistyped", "killed", "no plugin"],
)
def test_an_empty_trace_replaces_no_file(command, status):
    before = contents()
    result = run_cli("trace", "--output", "earlier", "--", *command)
    assert (result.returncode, contents()) == (status, before)
    assert "earlier was left as it is" in result.stderr
    assert "loaded no PJRT plugin" in result.stderr


def test_the_trace_of_a_crash_is_a_result():
    command = [sys.executable, "-c", f"{CLIENT}; os.abort()"]
    summary = document_of(run_cli("trace", "--json", "--output", "earlier", "--", *command))
    assert (summary["exit_status"], summary["problem"]) == (134, None)
    assert "PJRT_Client_Create" in Path("earlier").read_text()


@pytest.mark.parametrize(
    "line",
    [
        "trace --output train.py -- PYTHON ./train.py",
        "trace --output link -- PYTHON train.py --config=earlier",
        "trace --output lib.so -- PYTHON train.py",
        "compile p.mlir --plugin lib.so --output lib.so",
        "compile p.mlir --plugin plugin.json --output plugin.json",
        "compile p.mlir --topology ./earlier:8 --output earlier",
        "run p.mlir x.npy --plugin lib.so --output lib.npy",
        "check cpu --rule packaging-1 --known known --junit known",
        "check cpu --rule packaging-1 --compare earlier --junit link",
        "check plugin.json --rule packaging-1 --junit plugin.json",
        "check plugin.json --rule packaging-1 --junit lib.so",
    ],
)
def test_an_output_that_is_an_input(line):
    before = contents()
    result = run_cli(*(sys.executable if word == "PYTHON" else word for word in line.split()))
    assert (result.returncode, "Choose another --" in result.stderr) == (1, True), result.stderr
    assert contents() == before


def test_a_result_may_replace_its_own_input_array():
    assert call_cli("run", "p.mlir", "x.npy", "--output", "x.npy").returncode == 0
    assert np.load("x.npy").tolist() == [2] * 8


@pytest.mark.parametrize(
    "line",
    [
        "run p.mlir x.npy --plugin lib.so --output x.npy",
        "compile p.mlir --plugin lib.so --output earlier",
        "check nobody --junit earlier",
        "check ./lbi.so --junit earlier",
        "new earlier",
    ],
)
def test_a_command_that_fails(line):
    before = contents()
    result = call_cli(*line.split(), FAKE_PJRT_FAULT="PJRT_Client_Compile:abort")
    assert (result.returncode, contents()) == (1, before)


def test_a_program_that_does_not_fit_replaces_no_file():
    before = contents()
    use = MemoryUse(*[100] * len(MemoryUse._fields))
    with mock.patch.object(CompiledProgram, "memory_use", return_value=use):
        result = call_cli_without_child("compile", "p.mlir", "--plugin=lib.so", "--output=earlier")
    assert (result.returncode, "earlier was left as it is" in result.stderr) == (1, True)
    assert contents() == before


@pytest.mark.parametrize("failure", [OSError(errno.EBUSY, "busy"), KeyboardInterrupt()])
def test_results_are_replaced_all_or_none(failure):
    def replace(source, target):
        if target.name == "known":
            raise failure
        os.replace(source, target)

    before = contents()
    with (
        mock.patch.object(Path, "replace", replace),
        pytest.raises((errors.FailedPreconditionError, KeyboardInterrupt)),
    ):
        write_arrays([Path(x) for x in ("earlier", "new", "known", "last")], [np.ones(1)] * 4)
    assert contents() == before
    write_arrays([Path("earlier"), Path("known")], [np.ones(1)] * 2)
    assert (contents().keys(), np.load("earlier").tolist()) == (before.keys(), [1])


def test_a_log_behind_standard_output_is_not_emptied():
    command = [sys.executable, "-m", "xlaplug_cli", "trace", "--output", "/dev/stdout", "true"]
    with open("earlier", "a") as log:
        subprocess.run(command, stdout=log, check=True, timeout=60)
    text = Path("earlier").read_text()
    assert (text[: len(EARLIER)], json.loads(text[len(EARLIER) :])["traceEvents"]) == (EARLIER, [])

"""A write that fails names the cause, and leaves the folder as it was."""

import errno
import os
import resource
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import xlaplug
from support.processes import run_cli
from support.programs import DOUBLE
from xlaplug import errors
from xlaplug._commands.new.writing import write_package
from xlaplug._commands.trace.session import trace
from xlaplug._programs.npy_files import write_arrays
from xlaplug.conformance._reports import write_junit
from xlaplug_cli import __main__ as entry

EARLIER = {Path("a.npy"): b"earlier", Path("b.npy"): b"earlier"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path, data in EARLIER.items():
        path.write_bytes(data)


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@contextmanager
def room_for(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        # Python would keep a .pyc file that the limit has cut short.
        with mock.patch.object(sys, "dont_write_bytecode", True):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


ARRAYS = [np.zeros(1), np.zeros(100)]
REPORT = {"plugin": "x" * 300, "results": []}
WRITES = {
    "results": lambda _: write_arrays(list(EARLIER), ARRAYS),
    "results in new folders": lambda _: write_arrays([Path("x/y/a"), Path("x/y/b")], ARRAYS),
    "executable": lambda executable: executable.save("a.npy"),
    "junit": lambda _: write_junit(REPORT, "a.npy"),
    "package": lambda _: write_package("acme", None, print),
}


@pytest.mark.parametrize("name", WRITES)
def test_a_write_that_stops_halfway(cpu, name):
    executable = cpu.compile(DOUBLE)
    message = r"Cannot .*: File too large\. \w+"
    with pytest.raises(errors.FailedPreconditionError, match=message), room_for(200):
        WRITES[name](executable)
    assert contents() == EARLIER


def test_a_later_result_whose_place_is_taken():
    Path("taken").mkdir()
    with pytest.raises(errors.FailedPreconditionError, match="Is a directory"):
        write_arrays([Path("a.npy"), Path("taken")], ARRAYS)
    assert contents() == EARLIER | {Path("taken"): False}


def test_a_link_and_permissions_are_kept():
    Path("link.npy").symlink_to("a.npy")
    Path("a.npy").chmod(0o600)
    write_arrays([Path("link.npy")], [np.arange(2)])
    assert (np.load("a.npy").tolist(), Path("a.npy").stat().st_mode & 0o777) == ([0, 1], 0o600)


def test_a_file_that_is_a_mount_point():
    busy = OSError(errno.EBUSY, "busy", ".partial", None, "a.npy")
    with (
        mock.patch.object(Path, "replace", side_effect=busy),
        pytest.raises(errors.FailedPreconditionError, match=r"a\.npy: busy.*mount its folder"),
    ):
        write_arrays([Path("a.npy")], [np.arange(2)])
    assert contents() == EARLIER


def test_the_cache_costs_only_a_warning(cpu):
    with pytest.warns(UserWarning, match="too large.*XLAPLUG_CACHE_DIR"), room_for(100):
        executable = cpu.compile(DOUBLE, cache="cache")
    assert np.asarray(executable(np.ones(8, np.float32))[0]).tolist() == [2] * 8
    assert not list(xlaplug.CompileCache("cache").folder.iterdir())


def test_a_trace_that_does_not_fit():
    with room_for(10):
        summary = trace(["true"], "new.json", validate=False, limit=1, stdout=2)
    assert (summary["exit_status"], summary["file"]) == (1, None)
    assert "File too large" in summary["problem"]
    assert contents() == EARLIER
    summary = trace(["true"], "/dev/full", validate=False, limit=1, stdout=2)
    assert "No space left on device. Free some space" in summary["problem"]


def test_records_that_do_not_fit():
    command = [sys.executable, "-Bc", "import xlaplug; xlaplug.create_client('cpu')"]
    limited = ["sh", "-c", 'ulimit -f 8; exec "$@" 2>/dev/null', "sh", *command]
    summary = trace(limited, "a.npy", validate=False, limit=10**6, stdout=2)
    assert (summary["exit_status"], summary["file"]) == (1, None)
    assert "1 process(es) could not be recorded" in summary["problem"]
    assert contents() == EARLIER


def test_standard_output_is_blamed_for_its_own_failures_only():
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "xlaplug_cli", "list", "--json"]
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 1
    assert result.stderr.startswith("error: Cannot write to standard output: No space left")
    other = entry._explained(OSError(errno.EMFILE, os.strerror(errno.EMFILE), "/a"))
    assert other.startswith("/a: Too many open files. Check the limits")


def test_a_home_that_nobody_can_write_to(monkeypatch):
    monkeypatch.setenv("HOME", "/proc")  # permissions would not stop root
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    assert run_cli("doctor").returncode == 0
    with pytest.warns(UserWarning, match="/proc/.cache.*XLAPLUG_CACHE_DIR"):
        executable = xlaplug.create_client("cpu").compile(DOUBLE, cache=True)
    assert np.asarray(executable(np.ones(8, np.float32))[0]).tolist() == [2] * 8

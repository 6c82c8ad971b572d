"""An output that is a pipe or a descriptor gets all of its data, or is refused."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from support.programs import DOUBLE
from xlaplug import errors

EARLIER = b"earlier\n"
COMPILE = "xlaplug compile p.mlir --plugin cpu --output"
RUN = "xlaplug run p.mlir x.npy --plugin cpu --output"
CHECK = "xlaplug check cpu --rule packaging-1 --junit"
PAIR = """func.func @main(%x: tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
  return %x, %x : tensor<8xf32>, tensor<8xf32>
}"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("log").write_bytes(EARLIER)
    Path("p.mlir").write_text(DOUBLE)
    Path("pair.mlir").write_text(PAIR)
    np.save("x.npy", np.ones(8, np.float32))
    Path("results").mkdir()
    Path("results/output_0.npy").symlink_to("../stdout.npy")
    Path("stdout.npy").symlink_to("/dev/stdout")
    Path("five.npy").symlink_to("/dev/fd/5")
    os.mkfifo("fifo.npy")


def bash(line):
    script = f'set -o pipefail; xlaplug() {{ "$0" -m xlaplug_cli "$@"; }}; {line}'
    return subprocess.run(["bash", "-c", script, sys.executable], capture_output=True, timeout=120)


def appended(line):
    result = bash(line)
    assert result.returncode == 0, result.stderr
    return after_earlier()


def after_earlier():
    data = Path("log").read_bytes()
    assert data.startswith(EARLIER)
    return data[len(EARLIER) :]


INTO_LOG = ["five.npy 5>>log", "fifo.npy & timeout 60 cat fifo.npy >>log; wait $!"]


@pytest.mark.parametrize("output", [*INTO_LOG, "/dev/fd/5 5>>log", ">(cat >>log) && wait $!"])
def test_an_executable_arrives(cpu, output):
    executable = cpu.load(appended(f"{COMPILE} {output}"))
    assert np.asarray(executable(np.ones(8, np.float32))[0]).tolist() == [2] * 8


@pytest.mark.parametrize("output", INTO_LOG)
def test_an_array_arrives(output):
    assert np.load(io.BytesIO(appended(f"{RUN} {output}"))).tolist() == [2] * 8


@pytest.mark.parametrize("output", ["/dev/stdout >>log", "stdout.npy | cat >>log"])
def test_junit_arrives_before_the_report(output):
    xml, end, report = appended(f"{CHECK} {output}").partition(b"</testsuite>")
    assert ElementTree.fromstring(xml + end).get("tests") == "1"
    assert b"packaging" in report


def test_what_is_printed_later_overwrites_nothing():
    text = appended("{ echo earlier; xlaplug trace --output stdout.npy true; echo later; } >log")
    assert json.loads(text.removesuffix(b"later\n"))["traceEvents"] == []
    assert text.endswith(b"later\n")


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (f"{COMPILE} /dev/stdout | cat", "prints there"),
        (f"{COMPILE} /dev/stdout --verbose >>log", "prints there"),
        (f"{COMPILE} /dev/stderr", "prints there"),
        (f"{COMPILE} /dev/fd/5 5>&1", "prints there"),
        (f"{COMPILE} /dev/fd/5", "open for writing"),
        (f"{COMPILE} /dev/stdin <log", "open for writing"),
        (f"{COMPILE} /dev/null", "a device"),
        (f"{RUN} stdout.npy | cat", "prints there"),
        (f"{RUN} results", "prints there"),
        (f"{RUN} /dev/fd/5 5>>log", "not a folder"),
        ("xlaplug run pair.mlir x.npy --plugin cpu --output five.npy 5>>log", "2 results"),
        (f"{CHECK} /dev/fd/5", "open for writing"),
        ("xlaplug trace --output /dev/fd/5 rm log", "open for writing"),
    ],
)
def test_a_stream_that_cannot_take_the_data(line, reason):
    result = bash(line)
    assert (result.returncode, reason in result.stderr.decode()) == (1, True), result.stderr
    assert (b"aved" in result.stdout, Path("log").read_bytes()) == (False, EARLIER)


def test_saving_to_a_descriptor_in_python(cpu):
    executable = cpu.compile(DOUBLE)
    with open("log", "ab") as log:
        executable.save(f"/dev/fd/{log.fileno()}")
    loaded = cpu.load(after_earlier())
    assert np.asarray(loaded(np.ones(8, np.float32))[0]).tolist() == [2] * 8
    with open("log") as log, pytest.raises(errors.FailedPreconditionError, match="for writing"):
        executable.save(f"/dev/fd/{log.fileno()}")

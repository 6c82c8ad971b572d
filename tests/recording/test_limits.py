"""A recording that ends early is usable, and says what it lacks."""

import os
import signal
import sys

import pytest

import xlaplug
from support.command_line import call_cli
from support.jobs import require
from support.processes import document_of, run_cli
from support.programs import DOUBLE
from support.recordings import origins_of, record, values_of
from xlaplug._commands.trace.recording import parse_calls
from xlaplug._recording import is_recording, read_recording

START = """
import xlaplug
from support.programs import DOUBLE, program
client = xlaplug.create_client(os.environ.get("PLUGIN", "cpu"))
x = np.ones(8, np.float32)
"""
# Each of the ten calls has a new argument of 100,000 bytes.
TEN_CALLS = """
double, y = client.compile(program("25000xf32")), np.ones(25000, np.float32)
for _ in range(10):
    (y,) = double(y)
print(np.array(y)[0])
"""


def first_values(recording):
    return {call.number: call.arguments()[0][0][0] for call in recording.calls}


def test_the_size_limit(tmp_path):
    recording, summary, output = record(
        tmp_path, START, TEN_CALLS, flags=["--record-size", "0.4 MB"]
    )
    assert (output, first_values(recording)) == ("1024.0\n", {1: 1, 2: 2, 3: 4})
    (gap,) = summary["recording"]["gaps"]
    assert "lacks calls 4-10 of process" in gap
    assert "limit of 400,000 bytes. Raise --record-size" in gap
    sizes = [path.stat().st_size for path in (tmp_path / "my rec").rglob("*") if path.is_file()]
    assert 300_000 < sum(sizes) <= recording.size <= 400_000


def test_a_limit_that_nothing_fits_in(tmp_path):
    recording, _, output = record(tmp_path, START, TEN_CALLS, flags=["--record-size", "1"])
    assert (output, recording.programs) == ("1024.0\n", [])
    assert "lacks calls 1-10" in recording.gaps[0]


def test_a_range_of_calls(tmp_path):
    recording = record(tmp_path, START, TEN_CALLS, flags=["--record-calls", "4-5"]).recording
    assert first_values(recording) == {4: 8, 5: 16}
    assert [origins_of(call) for call in recording.calls] == [[None], [(4, 0)]]
    (gap,) = recording.gaps
    assert "lacks calls 1-3, 6-10 of process" in gap
    assert len(list((tmp_path / "my rec/data").iterdir())) == 2 + 2


@pytest.mark.parametrize(
    ("text", "calls"),
    [
        *(("7", (7, 7)), ("3-5", (3, 5)), (" 3 - 5 ", (3, 5)), ("3:5", (3, 5)), ("3..5", (3, 5))),
        *(("3-", (3, None)), ("-5", (1, 5)), ("0-5", (1, 5)), ("'1_000 to 2_000'", (1000, 2000))),
    ],
)
def test_ranges_as_people_type_them(text, calls):
    assert parse_calls(text) == calls


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        *(([f"--record-calls={x}"], "not a range") for x in ("", "0", "5-3", "-", "1,2", "9" * 30)),
        (["--record-size", "lots"], "as in 500MB"),
    ],
)
def test_wrong_flags(tmp_path, flags, words):
    result = call_cli("trace", "--record", tmp_path / "rec", *flags, "--", "true")
    assert (result.returncode, words in result.stderr, os.listdir(tmp_path)) == (2, True, [])


def test_a_flag_that_needs_record():
    result = call_cli("trace", "--record-size", "1GB", "--", "true")
    assert (result.returncode, "--record FOLDER" in result.stderr) == (2, True)


def test_a_write_that_fails(tmp_path):
    script = """
        import resource, signal
        client.compile(DOUBLE)(x)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
    """
    recording, _, output = record(tmp_path, START, script, TEN_CALLS)
    assert (output, first_values(recording)) == ("1024.0\n", {1: 1})
    (gap,) = recording.gaps
    assert "lacks calls 2-11 of process" in gap
    assert "a write failed (File too large)" in gap


@pytest.mark.cluster
def test_a_full_disk(tmp_path, job):
    (tmp_path / "script.py").write_text(f"import os, numpy as np\n{START}{TEN_CALLS}")
    (tmp_path / "disk").mkdir()
    trace = '"$1" -m xlaplug_cli trace --record disk/rec -- "$1" script.py'
    commands = f'cd "$0" && mount -t tmpfs -o size=300k none disk && {trace} && cp -r disk/rec .'
    tests = os.path.dirname(os.path.dirname(__file__))
    run = job.run(
        "unshare", "-rm", "sh", "-c", commands, tmp_path, sys.executable, PYTHONPATH=tests
    )
    require(run.end() == 0 or "PJRT_" in run.err, "the right to mount in a namespace")
    recording = read_recording(tmp_path / "rec")
    assert (run.out, first_values(recording)) == ("1024.0\n", {1: 1, 2: 2})
    assert "lacks calls 3-10" in recording.gaps[0]
    assert "No space left on device" in recording.gaps[0]


def test_a_kill(tmp_path):
    script = "os.kill(os.getpid(), 9)"
    recording = record(tmp_path, START, TEN_CALLS, script, status=128 + signal.SIGKILL).recording
    assert first_values(recording) == {n + 1: 2**n for n in range(10)}
    (gap,) = recording.gaps
    assert "ends during or after call 10 of process" in gap


def test_a_client_that_outlives_python_leaves_no_gap(tmp_path):
    script = """
        import ctypes
        client.compile(DOUBLE)(x)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(client))
    """
    recording = record(tmp_path, START, script).recording
    assert (len(recording.calls), recording.gaps) == (1, [])


def test_a_forked_worker_that_only_drops_buffers_leaves_no_gap(tmp_path):
    script = """
        import jax, warnings
        warnings.simplefilter("ignore")
        y = jax.numpy.ones(3).block_until_ready()
        if os.fork() == 0:
            del y
            os._exit(0)
        os.wait()
    """
    recording = record(tmp_path, script).recording
    assert (len(list((tmp_path / "my rec").glob("*.log"))), recording.gaps) == (2, [])


def test_the_call_that_crashes_is_kept(tmp_path, fake):
    script = """
        (y,) = (identity := client.compile(DOUBLE))(x)
        os.environ["FAKE_PJRT_FAULT"] = "PJRT_LoadedExecutable_Execute:abort"
        identity(x * 3)
    """
    recording = record(tmp_path, START, script, PLUGIN=fake, status=134).recording
    assert [values_of(call) for call in recording.calls] == [[[[1] * 8]], [[[3] * 8]]]


@pytest.mark.parametrize(("how", "status", "gaps"), [("abort", 134, 2), ("13", 1, 0)])
def test_the_program_that_does_not_compile_is_kept(tmp_path, fake, how, status, gaps):
    script = "client.compile('module @faulty {' + DOUBLE + '}')"
    fault = {"FAKE_PJRT_FAULT": f"PJRT_Client_Compile:{how}"}
    recording = record(tmp_path, START, script, PLUGIN=fake, status=status, **fault).recording
    (program,) = recording.programs
    assert (program.name, DOUBLE.encode() in program.code) == ("faulty", True)
    assert len(recording.gaps) == gaps
    assert not gaps or "The compile of faulty in process" in recording.gaps[1]


@pytest.mark.parametrize("name", ["notes.txt", "recording.json", "data/mine"])
def test_other_content_is_left_alone(tmp_path, name):
    (path := tmp_path / "rec" / name).parent.mkdir(parents=True)
    path.write_text("mine")
    (tmp_path / "rec").chmod(0o755)
    before = sorted(tmp_path.rglob("*"))
    flags = "--output", tmp_path / "trace.json", "--record"
    for folder in (tmp_path / "rec", path):
        result = call_cli("trace", *flags, folder, "--", "touch", tmp_path / "ran")
        assert (result.returncode, "--record" in result.stderr) == (1, True)
    assert (sorted(tmp_path.rglob("*")), path.read_text()) == (before, "mine")
    assert (tmp_path / "rec").stat().st_mode & 0o777 == 0o755


def test_a_recording_is_not_replaced(tmp_path):
    record(tmp_path, START, TEN_CALLS)
    recording, summary, _ = record(tmp_path, START, status=1)
    assert ("already holds a recording" in str(summary), len(recording.calls)) == (True, 10)


def test_a_recording_of_nothing_says_why_and_frees_the_folder(tmp_path):
    for script, words in (("", "loaded no PJRT plugin"), (START, "compiled no program")):
        recording, summary, _ = record(tmp_path, script)
        assert (recording, summary["recording"]["folder"]) == (None, None)
        assert words in summary["recording"]["problem"]
    flags = "--output", tmp_path / "trace.json", "--record", tmp_path / "my rec"
    assert document_of(run_cli("trace", "--json", *flags, "--", tmp_path / "absent"))["error"]
    assert not is_recording(tmp_path / "my rec")
    with pytest.raises(xlaplug.errors.NotFoundError, match="does not exist"):
        read_recording(tmp_path / "my rec")

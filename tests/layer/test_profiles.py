"""`trace --profile` and `jax.profiler` without a GPU. tests/gpu/ has the CUDA plugin's profiler."""

import sys
from pathlib import Path

import jax
import pytest

from support import acme
from support.fake import cxx
from support.processes import run_cli, run_python
from xlaplug._commands.trace.xspace import XSpace
from xlaplug._programs.protobuf import field


def message(*fields):
    return b"".join(field(number, value) for number, value in fields)


def entry(number, name, *more):
    return message((1, number), (2, message((1, number), (2, name), *more)))


def xspace(unix_time):
    """One kernel 2 ms before that time, one sum without a time, and one event of 1970."""
    values = [(2, 0.5), (3, 2**63), (4, -7), (5, 'é"'), (7, 1), (6, b"\xff"), (2, float("nan"))]
    statistics = [(4, message((1, number), value)) for number, value in enumerate(values, 1)]
    kernel = message((1, 9), (2, -(2 * 10**9)), (3, 1_500_000), *statistics)
    stream = message((1, 7), (2, "Stream 7"), (3, unix_time), (4, kernel), (4, message((5, 3))))
    names = [(5, entry(number, name)) for number, name in enumerate("abcdefgh", 1)]
    shared = (5, message((1, 8), (5, "shared")))
    plane = message(
        (2, "/device:ACME:0"),
        (3, stream),
        (3, message((1, 8), (4, message((1, 9), (2, 5))))),
        (4, entry(9, "fusion", shared)),
        *names,
    )
    return message((1, plane), (3, "3 events were dropped"))


@pytest.fixture(scope="session")
def profiled_library(tmp_path_factory):
    path = tmp_path_factory.mktemp("profiler") / "libprofiled.so"
    cxx("-shared", Path(__file__).with_name("profiler.cc"), "-ldl", "-o", path)
    return path


@pytest.fixture
def profile(trace, caller, fake, profiled_library, tmp_path):
    def run(data, scenario="none", **variables):
        (tmp_path / "xspace").write_bytes(data)
        variables |= {"REAL_PLUGIN": fake, "XSPACE": tmp_path / "xspace"}
        return trace(caller, profiled_library, scenario, flags=["--profile"], **variables)

    return run


def test_events_are_merged_on_the_clock_of_the_calls(trace, fake, profiled_library, tmp_path):
    script = f"""if True:
        import ctypes, os, time, xlaplug
        from xlaplug._programs.protobuf import field
        client = xlaplug.create_client({str(profiled_library)!r})
        client.put([1.0])
        time.sleep(0.004)
        now = time.time_ns()
        client.put([1.0])
        data = bytes.fromhex({xspace(2**60).hex()!r})
        open(os.environ["XSPACE"], "wb").write(data.replace(field(3, 2**60), field(3, now)))
        # The client outlives Python, as one does that a daemon thread holds.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(client))
    """
    variables = {"REAL_PLUGIN": fake, "XSPACE": tmp_path / "xspace"}
    run = trace(sys.executable, "-c", script, flags=["--profile"], **variables)
    assert run["profile"]["device_events"] == [{"name": "fusion", "count": 1, "seconds": 1.5e-6}]
    dropped, outside = run["profile"]["notes"]
    assert ("3 events were dropped" in dropped, "1 event(s)" in outside) == (True, True)
    (kernel,) = [x for x in run["events"] if x.get("cat") == "profile"]
    first, second = (x["ts"] for x in run["events"] if x["name"].endswith("FromHostBuffer"))
    assert (first < kernel["ts"] < second, kernel["dur"]) == (True, 1.5)
    expected = {"a": 0.5, "b": 2**63, "c": -7, "d": 'é"', "e": "a", "g": "nan", "h": "shared"}
    assert kernel["args"] == expected
    titles = [x for x in run["events"] if x["ph"] == "M" and x["pid"] == kernel["pid"]]
    assert [x["args"]["name"].split(": ")[-1] for x in titles] == ["/device:ACME:0", "Stream 7"]


@pytest.mark.parametrize("scenario", ["leak", "fork"])
def test_a_program_without_python_gives_its_events_once(profile, scenario):
    run = profile(xspace(0) + b"\0", scenario)
    dropped, outside = run["profile"]["notes"]
    assert (run["exit_status"], "dropped" in dropped, "gave 2 event(s)" in outside) == (
        0,
        True,
        True,
    )


def test_a_profile_that_is_missing_is_explained(profile):
    def note_of(*arguments, **variables):
        run = profile(*arguments, **variables)
        (note,) = run["profile"]["notes"]
        assert (run["profile"]["events"], run["executions"]) == (0, 1)
        return note

    assert note_of(b"", REFUSE=1).endswith("libprofiled.so failed: no permission to profile")
    assert "not a valid XSpace" in note_of(xspace(0)[:-30])
    assert "are lost" in note_of(b"", FAKE_PJRT_FAULT="PJRT_Buffer_Destroy:abort")


def test_the_text_says_when_a_plugin_has_no_events(caller, cpu_library, make_fake, tmp_path):
    # This variant of the fake has the SDK's own profiler.
    both = f"{caller} {cpu_library} none && {caller} {make_fake(ACCELERATOR=1)} none"
    result = run_cli("trace", "--profile", "--output", tmp_path / "t.json", "sh", "-c", both)
    assert result.returncode == 0, result.stderr
    assert "xla_cpu_pjrt.so has no profiler extension" in result.stderr
    assert "The profiler of libpjrt_fake.so reported no events." in result.stderr


def test_an_xspace_of_xla_is_read_as_jax_reads_it(tmp_path):
    with jax.profiler.trace(tmp_path), jax.profiler.TraceAnnotation("step", size=-3, kind="é"):
        pass
    data = next(tmp_path.rglob("*.xplane.pb")).read_bytes()
    theirs = [
        (plane.name, event.name, int(event.start_ns), dict(event.stats))
        for plane in jax.profiler.ProfileData.from_serialized_xspace(data).planes
        for line in plane.lines
        for event in line.events
    ]
    ours = [
        (plane.name, event.name, event.start, dict(map(plane.read_statistic, event.statistics)))
        for plane in XSpace(data).planes
        for line in plane.lines
        for event in plane.events(line)
    ]
    assert ours == theirs
    assert [x[3] for x in ours if x[1] == "step"] == [{"size": -3, "kind": "é"}]


def test_jax_profiler_says_when_a_plugin_has_no_profiler(site, tmp_path):
    acme.install(site)
    script = f"""
        import jax
        jax.devices()
        print("started", file=sys.stderr, flush=True)
        with jax.profiler.trace({str(tmp_path)!r}):
            pass
    """
    result = run_python(script, JAX_PLATFORMS="acme")
    before, after = result.stderr.split("started\n")
    assert (result.returncode, "profiler" in before) == (0, False), result.stderr
    assert after.count("The plugin acme has no profiler extension") == 1
    assert list(tmp_path.rglob("*.xplane.pb"))

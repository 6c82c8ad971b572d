"""The time that `trace` gives to each program. A gate makes one slow, so no speed is assumed."""

import json
import re
import sys
from itertools import combinations
from pathlib import Path
from textwrap import dedent

import pytest

from support import acme
from support.processes import document_of, run_cli

HOLD = 0.4
PRELUDE = f"""
import os, sys, threading, time, numpy as np, xlaplug
sys.path.insert(0, {str(Path(__file__).parents[1])!r})
from support import gate
HOLD, ones = {HOLD}, np.ones(gate.WIDTH, np.float32)

def code(name="", operation="add", width=gate.WIDTH):
    kind = f"tensor<{{width}}xf32>"
    return f'''module {{name and "@" + name}} {{{{ func.func @main(%x: {{kind}}) -> {{kind}} {{{{
        %0 = stablehlo.{{operation}} %x, %x : {{kind}}
        return %0 : {{kind}} }}}} }}}}'''

def gated():
    client = xlaplug.create_client("cpu", {{"cpu_device_count": 2}})
    gate._GATED = f"module @slow {{{{ {{gate._GATED}} }}}}"
    return client, gate.Gate(client, os.environ["HANDLERS"])
"""


@pytest.fixture
def run_script(trace, handlers):
    def run(script, before=(), flags=(), **variables):
        command = (*before, sys.executable, "-c", PRELUDE + dedent(script))
        run = trace(*command, flags=flags, HANDLERS=handlers, **variables)
        # Registering the gate compiles a program called main, which never runs.
        return {**run, "rows": {x["name"]: x for x in run["programs"] if x["executions"]}}

    return run


def tracks_of(run):
    """Return the slices on each device's track, in order."""
    titles = {x["pid"]: x["args"]["name"] for x in run["events"] if x["name"] == "process_name"}
    tracks = {}
    for event in sorted(run["events"], key=lambda x: x["ts"]):
        if event.get("cat") == "execution":
            tracks.setdefault(titles[event["pid"]].partition(": ")[2], []).append(event)
    return tracks


def spans_of(run, name):
    """Return the seconds from each launch to its completion."""
    times = {(x["id"], x["ph"]): x["ts"] for x in run["events"] if x["name"] == name and "id" in x}
    return [(times[key, "e"] - ts) / 1e6 for (key, phase), ts in times.items() if phase == "b"]


@pytest.mark.parametrize("flags", [[], ["--validate"]])
def test_time_behind_a_slow_program_counts_once(run_script, flags):
    script = """
        client, slow = gated()
        fast = client.compile(code("fast"))
        remote = client.compile(code("remote"), device=client.devices[1])
        y = first = slow.pending()
        for _ in range(5):
            (y,) = fast(y)
        (z,) = remote(client.put(first, client.devices[1]))
        repr(y)  # This begins to wait, so the whole of the timer counts.
        threading.Timer(HOLD, slow.open).start()
        assert (np.asarray(y)[0], np.asarray(z)[0]) == (64, 4)
    """
    run = run_script(script, flags=flags)
    assert (run["exit_status"], run["violations"]) == (0, []), run["output"]
    slow, fast, remote = (run["rows"][name] for name in ("slow", "fast", "remote"))
    assert run["programs"][0] == slow
    assert [x["executions"] for x in (slow, fast, remote)] == [1, 5, 1]
    assert slow["device_seconds"] > HOLD
    for row in fast, remote:
        spans = spans_of(run, row["name"])
        assert row["device_seconds"] + row["queued_seconds"] == pytest.approx(sum(spans))
        assert row["device_seconds"] < max(spans) - HOLD
    assert min(spans_of(run, "fast") + spans_of(run, "remote")) > HOLD
    assert (fast["queued_seconds"] > 5 * HOLD, slow["queued_seconds"]) == (True, 0)
    assert fast["waiting_seconds"] > HOLD
    assert slow["waiting_seconds"] < slow["device_seconds"] - HOLD
    assert [x["unfinished"] + x["untimed"] + x["failed"] for x in (slow, fast, remote)] == [0, 0, 0]

    tracks = tracks_of(run)
    assert {name: [x["name"] for x in slices] for name, slices in tracks.items()} == {
        "device 0 (cpu)": ["slow", *["fast"] * 5],
        "device 1 (cpu)": ["remote"],
    }
    assert tracks["device 0 (cpu)"][0]["dur"] / 1e6 > HOLD
    busy = {x["name"]: x["busy_seconds"] for x in run["devices"]}
    assert busy["device 0 (cpu)"] == pytest.approx(slow["device_seconds"] + fast["device_seconds"])


def test_names_recompiles_loads_failures_and_the_limit(run_script):
    script = """
        client, slow = gated()
        for width in (1, 2, 3):
            client.compile(code("resized", width=width))(np.ones(width, np.float32))
        for operation in ("add", "multiply", "multiply"):
            unnamed = client.compile(code(operation=operation))
            unnamed(ones)[0].block_until_ready()
        client.load(unnamed.serialize())
        saved = client.compile(code("saved")).serialize()
        loaded = client.load(saved)
        for _ in range(100):
            loaded(ones)[0].block_until_ready()
        both = client.compile(code("both"), replicas=2)
        for results in both.run_per_device([ones, ones]):
            results[0].block_until_ready()
        y = slow.pending()
        slow.open(fail=True)
        try:
            y.block_until_ready()
        except xlaplug.Error:
            pass
    """
    run = run_script(script, flags=["--limit", "40"])
    assert run["exit_status"] == 0, run["output"]
    fields = ("executions", "compiles", "recompiles", "loads", "failed")
    assert {name: tuple(row[x] for x in fields) for name, row in run["rows"].items()} == {
        "resized": (3, 3, 2, 0, 0),
        "main#2": (1, 1, 0, 0, 0),
        "main#3": (2, 2, 1, 1, 0),
        "saved": (100, 1, 0, 1, 0),
        "both": (2, 1, 0, 0, 0),
        "slow": (1, 1, 0, 0, 1),
    }
    assert "gate" in run["rows"]["slow"]["first_error"]
    compiling = sum(row["compile_seconds"] for row in run["programs"])
    assert 0 < compiling <= run["compiles"]["seconds"] + 1e-9
    assert [x["executions"] for x in run["devices"]] == [108, 1]
    slices = tracks_of(run)["device 0 (cpu)"]
    assert (run["executions"], run["executions_kept"], len(slices)) == (109, 21, 20)
    assert (slices[0]["name"], slices[-1]["name"], "code" in slices[-1]["args"]) == (
        "resized",
        "slow",
        True,
    )


def test_an_execution_counts_until_its_process_is_killed(run_script):
    script = """
        client, slow = gated()
        fast = client.compile(code("fast"))
        y = fast(slow.pending())
        time.sleep(HOLD)
        os.kill(os.getpid(), 9)
    """
    run = run_script(script, before=["sh", "-c", '"$@"; sleep 1; "$@"', "sh"])
    slow, fast = run["rows"].values()
    assert [(x["name"], x["unfinished"]) for x in (slow, fast)] == [("slow", 2), ("fast", 2)]
    assert (slow["recompiles"], fast["device_seconds"]) == (0, 0)
    first, second = tracks_of(run)["device 0 (cpu)"]
    assert (first["dur"] + second["dur"]) / 1e6 == pytest.approx(slow["device_seconds"])
    assert (first["dur"] / 1e6 > HOLD / 2, first["args"]["unfinished"]) == (True, True)
    assert second["ts"] - (first["ts"] + first["dur"]) > 1e6


def test_an_execution_has_ended_once_the_caller_has_its_result(run_script):
    """On one processor, the plugin usually wakes the caller before it reports the completion."""
    script = '''
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        square = xlaplug.create_client("cpu").compile("""HloModule square
            ENTRY main { x = f32[300,300] parameter(0)
              ROOT y = f32[300,300] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
            }""")
        square(np.ones((300, 300), np.float32))[0].block_until_ready()
        os._exit(0)
    '''
    assert run_script(script)["rows"]["square"]["unfinished"] == 0


def test_a_plugin_that_works_inside_execute_and_has_no_callbacks(run_script, fake):
    script = f"""
        import ctypes
        control, client = ctypes.CDLL({str(fake)!r}), xlaplug.create_client({str(fake)!r})
        blocking, refused, silent = (client.compile(code(name)) for name in "abc")
        os.environ["FAKE_PJRT_FAULT"] = "PJRT_LoadedExecutable_Execute:block"
        def release():
            while not control.FakeBlockedCalls():
                time.sleep(0.01)
            time.sleep(HOLD)
            control.FakeRelease()
        threading.Thread(target=release).start()
        blocking(ones)
        os.environ["FAKE_PJRT_FAULT"] = "PJRT_LoadedExecutable_Execute:8"
        try:
            refused(ones)
        except xlaplug.Error:
            del os.environ["FAKE_PJRT_FAULT"]
        x = client.put(ones)
        control.FakeSetReady(False)
        silent(x)
        control.FakeSetReady(True)
        del blocking, refused, silent, client, x
        assert control.FakeLiveHandles() == 0
    """
    run = run_script(script)
    assert run["exit_status"] == 0, run["output"]
    blocking, refused, silent = (run["rows"][f"(no name)#{number}"] for number in (1, 2, 3))
    assert min(blocking["device_seconds"], blocking["waiting_seconds"]) > HOLD
    assert [(x["failed"], x["untimed"]) for x in (blocking, refused, silent)] == [
        (0, 0),
        (1, 0),
        (0, 1),
    ]
    assert "failed on request" in refused["first_error"]


def test_an_execution_that_overtakes_another_keeps_its_time(run_script):
    script = """
        import xlaplug.sdk
        from concurrent.futures import Future
        futures = []
        class Backend(xlaplug.sdk.Backend):
            def compile(self, program):
                return lambda x: futures.append(Future()) or futures[-1]
        class Plugin(xlaplug.sdk.PythonPlugin):
            backend = Backend
        client = xlaplug.create_client(Plugin())
        names = "early", "late", "blocked", "quick"
        early, late, blocked, quick = (client.compile(code(name)) for name in names)
        def finish(results, *order):
            for index in order:
                futures[index].set_result([ones])
                results[index][0].block_until_ready()
            futures.clear()

        # These two end in the wrong order, but only by a moment.
        results = early(ones), late(ones)
        time.sleep(4 * HOLD)
        finish(results, 1, 0)
        results = blocked(ones), quick(ones)
        time.sleep(HOLD)
        futures[1].set_result([ones])
        results[1][0].block_until_ready()
        time.sleep(HOLD)
        finish(results, 0)
    """
    run = run_script(script)
    assert run["exit_status"] == 0, run["output"]
    seconds = {name: row["device_seconds"] for name, row in run["rows"].items()}
    assert (seconds["early"] > 4 * HOLD, seconds["late"]) == (True, 0)
    assert min(seconds["blocked"], seconds["quick"]) > HOLD
    assert sum(seconds.values()) == pytest.approx(run["devices"][0]["busy_seconds"])
    assert seconds["blocked"] + seconds["quick"] == pytest.approx(*spans_of(run, "blocked"))


def test_a_slow_loop_in_jax_comes_first_in_the_text(site, tmp_path):
    acme.install(site)
    script = """if True:
        import jax, numpy as np
        def loop(x):
            return jax.lax.fori_loop(0, 5000, lambda _, x: jax.numpy.tanh(x @ x), x)
        def step(x):
            return x + 1
        step, y = jax.jit(step), np.ones((128, 128), np.float32)
        step(y), step(y[0])
        np.asarray(step(step(jax.jit(loop)(y))))
        double = jax.jit(lambda x: 2 * x)
        jax.block_until_ready([double(y), double(y[0]), double(y[:2])])
    """
    file = tmp_path / "t.json"
    result = run_cli("trace", "--output", file, sys.executable, "-c", script, JAX_PLATFORMS="acme")
    lines = [line.split() for line in result.stderr[result.stderr.index("Program ") :].splitlines()]
    starts = [line[:2] for line in lines]
    assert (starts[1], ["jit_step", "4"] in starts) == (["jit_loop", "1"], True)
    assert re.search(r"Same name +3 programs called jit__lambda", result.stderr)
    assert ["Recompiled", "jit_step", "(1)"] in lines
    slices = tracks_of({"events": json.loads(file.read_text())["traceEvents"]})["device 0 (cpu)"]
    # A viewer shows only slices that follow each other, or lie wholly within another.
    for a, b in combinations(slices, 2):
        assert not b["ts"] < a["ts"] + a["dur"] < b["ts"] + b["dur"]


def test_ranks_that_each_run_trace_keep_each_others_files(caller, fake, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    job = {"WORLD_SIZE": 3, "LOCAL_WORLD_SIZE": 3}
    result = run_cli("trace", "--json", caller, fake, "none", RANK=1, LOCAL_RANK=1, **job)
    assert Path(document_of(result)["file"]).name == "xlaplug-trace-rank1.json"
    assert Path("xlaplug-trace.json").read_text() == Path("xlaplug-trace-rank1.json").read_text()

    # Rank 0 starts and ends while rank 2 is running.
    trace = ["trace", "--json", "--output", "t.json"]
    first = ["env", "RANK=0", "LOCAL_RANK=0", sys.executable, "-m", "xlaplug_cli", *trace]
    both = ["sh", "-c", f'"$@" && {caller} {fake} none', "sh", *first, caller, fake, "none"]
    result = run_cli(*trace, "--", *both, RANK=2, LOCAL_RANK=2, **job)
    assert Path(document_of(result)["file"]).name == "t-rank2.json"
    for name, title in (("t.json", "rank 0:"), ("t-rank2.json", "rank 2:")):
        assert json.loads(Path(name).read_text())["traceEvents"][0]["args"]["name"][:7] == title


def test_a_plugin_that_is_built_on_another_counts_once(run_script):
    run = run_script("""
        from xlaplug import sdk

        class Backend(sdk.Backend):
            def compile(self, program):
                executable = xlaplug.create_client("cpu").compile(program.text)
                return lambda x: np.asarray(executable(x)[0])

        class Plugin(sdk.PythonPlugin):
            backend = Backend

        np.asarray(xlaplug.create_client(Plugin()).compile(code("outer"))(ones)[0])
        np.asarray(xlaplug.create_client("cpu").compile(code("direct"))(ones)[0])
    """)
    rows = sorted((x["name"], x["executions"]) for x in run["programs"])
    assert rows == [("direct", 1), ("outer", 1)]
    assert (run["compiles"]["count"], run["executions"]) == (2, 2)
    assert run["by_name"]["PJRT_LoadedExecutable_Execute"]["calls"] == 2
    assert sum(x["name"] == "PJRT_LoadedExecutable_Execute" for x in run["events"]) == 3

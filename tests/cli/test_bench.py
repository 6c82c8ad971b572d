import pickle
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.lax import while_loop

from support.command_line import call_cli, call_cli_without_child
from support.processes import document_of
from support.programs import DOUBLE, SUM_OF_TWO_REPLICAS
from support.python_backends import running
from xlaplug import errors
from xlaplug._commands.bench.cost import count_work
from xlaplug._commands.bench.timed_plugin import TimedPlugin
from xlaplug._commands.bench.timing import SharingTimer, Timer
from xlaplug._discovery.selection import select
from xlaplug._programs.request import prepare, read_request
from xlaplug_plugins.cuda import CudaPlugin

X = np.ones((64, 64), np.float32)
PRODUCT_FLOPS = 2 * 64**3


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def lowered(function, x=X, **settings):
    return jax.jit(function, **settings).lower(x).as_text().encode()


def test_plugins_take_turns():
    Path("p.mlir").write_bytes(lowered(lambda x: x @ x))
    turns, take_turn = [], TimedPlugin.take_turn

    def noting(self, *arguments):
        turns.append(self.name)
        take_turn(self, *arguments)

    with mock.patch.object(TimedPlugin, "take_turn", noting):
        result = call_cli("bench", "p.mlir", "--plugin", "cpu,jaxlib", "--runs", "12", "--json")
    report = document_of(result)
    assert (result.returncode, report["inputs"]) == (0, "generated")
    assert (turns[:4], len(turns)) == (["cpu", "jaxlib", "jaxlib", "cpu"], 10)
    assert [x["name"] for x in report["plugins"]] == ["cpu", "jaxlib"]
    for plugin in report["plugins"]:
        times = list(plugin["spread"].values())
        times.insert(2, median := plugin["median_seconds"])
        assert times == sorted(times)
        assert min(times[0], plugin["compile_seconds"], plugin["first_run_seconds"]) > 0
        assert (plugin["runs"], plugin["memory"]["arguments"]) == (12, X.nbytes)
        assert plugin["flops_per_second"] == pytest.approx(PRODUCT_FLOPS / median)
        assert plugin["bytes_per_second"] * median >= 1.99 * X.nbytes


def test_a_crash_loses_no_other_result(fake):
    Path("p.mlir").write_text(DOUBLE)
    plugins = ["--plugin", fake, "--plugin", "cpu", "--plugin", "acne"]
    fault = "PJRT_LoadedExecutable_Execute:abort"
    result = call_cli("bench", "p.mlir", *plugins, "--runs=2", "--json", FAKE_PJRT_FAULT=fault)
    crashed, cpu, absent = document_of(result)["plugins"]
    assert (result.returncode, cpu["runs"], cpu["error"]) == (1, 2, None)
    assert (crashed["compile_seconds"] > 0, crashed["median_seconds"]) == (True, None)
    assert "SIGABRT" in crashed["error"]["summary"]
    assert (absent["name"], absent["error"]["type"]) == ("acne", "NotFoundError")


def test_each_plugin_needs_its_own_flag():
    result = call_cli("bench", "p.mlir", "--plugin", "cpu", "jaxlib")
    assert (result.returncode, "write --plugin jaxlib" in result.stderr) == (2, True)


def test_the_table_for_several_devices_that_donate():
    header = "replica_count=2, input_output_alias={ {}: (0, {}, may-alias) }"
    Path("sum.hlo").write_text(SUM_OF_TWO_REPLICAS.replace("replica_count=2", header))
    np.savez("in.npz", x=np.ones((2, 8), np.float32))
    result = call_cli("bench", "sum.hlo", "in.npz", "--seconds", "0.01")
    rows = {line[:13].strip(): line[13:] for line in result.stdout.splitlines()}
    assert (result.returncode, rows["Devices"], int(rows["Runs"]) >= 5) == (0, "2 x cpu", True)
    assert {"Compile", "First run", "Median", "Range", "Memory", "Bandwidth"} <= rows.keys()
    assert "generated" not in result.stdout


def test_an_endless_loop_ends_at_the_time_limit():
    loop = lowered(lambda x: while_loop(lambda y: y[0, 0] > 0, jnp.sqrt, x))
    Path("p.mlir").write_bytes(loop)
    with mock.patch.object(TimedPlugin, "_receive", autospec=True, side_effect=impatient):
        result = call_cli("bench", "p.mlir", "--timeout", "100")
    assert (result.returncode, result.stdout) == (1, "")
    assert "no answer within 0.2 s while running" in result.stderr


def impatient(self, seconds, doing, receive=TimedPlugin._receive):
    """Only the run gets a short limit, so that a slow machine can still compile."""
    return receive(self, seconds / 500 if doing == "running" else seconds, doing)


def timer_for(code):
    timer = Timer()
    timer.start(pickle.dumps("cpu"), [], 0)
    timer.compile_timed(code, {"flags": {}})
    return timer


def test_a_run_is_awaited_and_only_donated_inputs_are_sent_again():
    x = np.ones((400, 400), np.float32)
    step = jax.jit(lambda state, w: state @ w @ w, donate_argnums=0)
    timer = timer_for(step.lower(x, x).as_text().encode())
    timer.first_run([[x], [x]], wants_last_result=False)
    with mock.patch.object(timer, "_put", wraps=timer._put) as put:
        assert (len(timer.take_turn(3, 3, 0)), put.call_count) == (3, 3)
    timer._buffers[0] = timer._put([x])
    assert timer._run()[1][0].is_ready()


def test_a_program_without_results_cannot_be_timed():
    timer = timer_for(b"func.func @main() { return }")
    with pytest.raises(errors.InvalidArgumentError, match="no results"):
        timer.first_run([], wants_last_result=False)


def work_of(client, code):
    return count_work(client.compile(code), prepare(read_request(code)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jax.lax.fori_loop(0, x[0, 0].astype(int), lambda _, y: y @ x, x),
        lambda x: while_loop(lambda s: s[0] < 9, lambda s: (s[0] + 2, s[1] @ x), (0, x)),
        lambda x: while_loop(lambda s: s[0] <= 9, lambda s: (s[0] + 1, s[1] @ x), (0, x)),
        lambda x: jax.lax.cond(x[0, 0] > 0, lambda: x @ x, lambda: x),
    ],
)
def test_control_flow_gets_no_count(cpu, function):
    cost, (note,) = work_of(cpu, lowered(function))
    assert (cost, "a loop's body once" in note) == (None, True)


def repeated(x, times):
    return jax.lax.fori_loop(0, times, lambda _, y: y @ x, x)


@pytest.mark.parametrize(
    ("function", "products"),
    [
        (lambda x: jax.lax.scan(lambda y, w: (y @ w, None), x, jnp.stack([x] * 12))[0], 12),
        (lambda x: jax.lax.fori_loop(2, 7, lambda _, y: repeated(y, 3) @ x, x) @ x, 5 * 4 + 1),
        (
            lambda x: while_loop(lambda s: s[1] < 9, lambda s: (s[0] @ x, s[1] + 1), (x, 3)),
            6,
        ),
    ],
)
def test_a_loop_of_fixed_length_is_counted_for_each_trip(cpu, function, products):
    cost, _ = work_of(cpu, lowered(function))
    assert cost["flops"] == pytest.approx(products * PRODUCT_FLOPS, rel=1e-3)
    assert (cost["bytes_accessed"], cost["source"]) == (None, "jaxlib")


def test_compile_counts_such_a_loop_in_the_same_way():
    Path("p.mlir").write_bytes(lowered(lambda x: repeated(x, 10)))
    cost = document_of(call_cli_without_child("compile", "p.mlir", "--json"))["cost"]
    assert cost["flops"] == pytest.approx(10 * PRODUCT_FLOPS, rel=1e-3)


def test_a_saved_executable_that_may_hide_a_loop_gets_no_count(cpu):
    executable = cpu.compile(lowered(lambda x: repeated(x, 10)))
    absent = errors.UnimplementedError("It is absent.")
    with mock.patch.object(type(executable), "optimized_program", side_effect=absent):
        assert count_work(executable, None)[0] is None


def test_without_a_cost_analysis_the_source_is_counted():
    cost, (note,) = work_of(running(lambda x: [x]), lowered(lambda x: x @ x))
    assert cost == {"flops": PRODUCT_FLOPS, "bytes_accessed": None, "source": "jaxlib"}
    assert note.startswith("The plugin gives no cost analysis")


def test_the_work_of_all_devices_is_added(cpu):
    one, _ = work_of(cpu, DOUBLE)
    assert count_work(cpu.compile(DOUBLE, replicas=4), None)[0]["flops"] == 4 * one["flops"] == 32


def test_several_plugins_get_their_own_options_and_leave_memory_for_each_other():
    given = ["cpu_device_count=2", "memory_fraction=0.5", "lanes:int=4"]
    cuda = mock.Mock(hook_sources=[CudaPlugin()])
    assert SharingTimer()._options(cuda, given, 0) == [*given[1:], "preallocate=false"]
    assert SharingTimer()._options(select("cpu"), given, 0) == given[::2]
    assert Timer()._options(cuda, given, 0) == given

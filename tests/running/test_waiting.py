import asyncio
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import xlaplug
from support.gate import WIDTH
from support.processes import run_python
from support.programs import DOUBLE, program
from xlaplug import errors


async def awaited(buffer):
    return await buffer


WAYS_TO_WAIT = {
    "block": lambda y: y.block_until_ready(),
    "asarray": np.asarray,
    "view": lambda y: np.asarray(y, copy=False),
    "dlpack": np.from_dlpack,
    "await": lambda y: asyncio.run(awaited(y)),
}
each_way = pytest.mark.parametrize("wait", WAYS_TO_WAIT.values(), ids=WAYS_TO_WAIT)


@pytest.fixture(scope="module")
def add(cpu):
    tensor = f"tensor<{WIDTH}xf32>"
    return cpu.compile(f"""
        func.func @main(%x: {tensor}, %y: {tensor}) -> {tensor} {{
          %0 = stablehlo.add %x, %y : {tensor}
          return %0 : {tensor}
        }}""")


def test_pending_results_can_be_used_by_later_steps(cpu, gate, add):
    y = gate.pending()
    for _ in range(5):
        (y,) = add(y, y)
    moved = cpu.put(y, cpu.devices[1])
    assert (y.shape, y.dtype, y.is_ready(), moved.is_ready()) == (
        (WIDTH,),
        np.float32,
        False,
        False,
    )
    gate.open()
    assert (np.asarray(moved) == 64).all()


@each_way
def test_a_wait_lets_other_threads_run(gate, wait):
    y = gate.pending()
    threading.Timer(0.05, gate.open).start()
    assert (np.asarray(wait(y)) == 2).all()


@each_way
def test_an_error_reaches_every_dependent_value(cpu, gate, add, wait):
    y = gate.pending()
    early = add(y, y)[0], cpu.put(y, cpu.devices[1])
    gate.open(fail=True)
    with pytest.raises(xlaplug.Error, match="the gate failed"):
        wait(y)
    late = add(y, y)[0], cpu.put(y, cpu.devices[1]), add(early[0], early[0])[0]
    for value in (y, *early, *late):
        with pytest.raises(xlaplug.Error, match="the gate failed"):
            wait(value)
    gate.open()
    assert (np.asarray(gate.pending()) == 2).all()


def test_a_program_without_results_raises_at_the_call(cpu, gate):
    call = "stablehlo.custom_call @test_gate(%x) {api_version = 4 : i32, backend_config = {}, "
    body = f"%0 = {call} has_side_effect = true}} : (tensor<{WIDTH}xf32>) -> tensor<{WIDTH}xf32>"
    exe = cpu.compile(f"func.func @main(%x: tensor<{WIDTH}xf32>) {{ {body}\n return }}")
    y = gate.pending()
    threading.Timer(0.05, gate.open, [True]).start()
    with pytest.raises(xlaplug.Error, match="the gate failed"):
        exe(y)


@each_way
def test_ctrl_c_ends_a_wait_but_not_the_work(gate, wait):
    y = gate.pending()
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
        wait(y)
    assert not y.is_ready()
    gate.open()
    assert (np.asarray(y) == 2).all()


def test_await_needs_asyncio(gate):
    with pytest.raises(errors.FailedPreconditionError, match="only under asyncio"):
        awaited(gate.pending()).send(None)


def test_abandoned_work_does_not_block_the_exit(handlers):
    script = f"""
        sys.path.append({str(Path(__file__).parents[1])!r})
        import ctypes, support.gate
        gate = support.gate.Gate(xlaplug.create_client("cpu"), {handlers!r})
        try:
            gate.pending().block_until_ready(0.01)
        except xlaplug.errors.DeadlineExceededError:
            del gate
        print(ctypes.CDLL({handlers!r}).IsWaiting())
        sys.exit(7)
    """
    result = run_python(script)
    assert (result.returncode, result.stdout) == (7, "1\n"), result.stderr


def test_timeout(gate):
    y = gate.pending()
    for seconds in (0, 0.03):
        with pytest.raises(errors.DeadlineExceededError, match=f"within {seconds} s"):
            y.block_until_ready(timeout=seconds)
    for wrong in (-1, float("nan"), "3"):
        with pytest.raises(errors.InvalidArgumentError, match="number of seconds"):
            y.block_until_ready(wrong)
    with pytest.raises(TypeError, match="timeout"):
        y.block_until_ready(seconds=1)
    gate.open()
    assert y.block_until_ready(1e300) is y.block_until_ready(0) is y


def test_many_awaits_share_one_descriptor_and_can_be_cancelled(gate):
    async def main(y):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(y, 0.01)
        before = len(os.listdir("/proc/self/fd"))
        tasks = [asyncio.create_task(awaited(y)) for _ in range(500)]
        await asyncio.sleep(0.01)
        assert len(os.listdir("/proc/self/fd")) <= before
        tasks.pop().cancel()
        gate.open()
        return await asyncio.gather(*tasks)

    y = gate.pending()
    assert asyncio.run(main(y)) == [y] * 499


@pytest.mark.parametrize("way", ["block", "asarray", "await"])
def test_a_plugin_without_callbacks_is_polled(fake, way):
    y = xlaplug.create_client(fake).put(np.float32(3))
    fake.control.FakeSetReady(False)
    with pytest.raises(errors.DeadlineExceededError):
        y.block_until_ready(0.01)
    threading.Timer(0.03, fake.control.FakeSetReady, [True]).start()
    result = WAYS_TO_WAIT[way](y)
    assert (y.is_ready(), float(result)) == (True, 3)


def test_threads_share_buffers_while_one_is_deleted(cpu):
    exe = cpu.compile(program("100000xf32"))

    def use(x, n):
        try:
            return x.delete() if n == 20 else np.asarray(exe(x)[0] if n % 2 else x)[-1]
        except (errors.FailedPreconditionError, errors.InvalidArgumentError) as error:
            assert "deleted" in str(error)

    with ThreadPoolExecutor(6) as pool:
        for _ in range(10):
            x = cpu.put(np.ones(100000, np.float32))
            assert set(pool.map(use, [x] * 40, range(40))) <= {1, 2, None}


def test_calls_leak_no_handles(fake):
    client = xlaplug.create_client(fake)
    exe, x = client.compile(DOUBLE), np.ones(8, np.float32)
    before = fake.control.FakeLiveHandles()
    for _ in range(2000):
        np.asarray(exe(*exe(x))[0].block_until_ready())
        exe.run_per_device([client.put(x, copy=None)])
    assert fake.control.FakeLiveHandles() == before

"""What must not wait for a program. A call that did wait would find the gate's result ready."""

import gc
from pathlib import Path

import numpy as np
import pytest

from support.accelerator import accelerator_client
from support.gate import WIDTH
from support.jobs import eventually
from support.processes import output_of
from support.programs import DOUBLE, program
from xlaplug import errors, spmd

X = np.ones(WIDTH, np.float32)
ADD = program(f"{WIDTH}xf32")


@pytest.fixture(scope="module")
def step(cpu):
    return cpu.compile(ADD, donate=0)


def test_a_loop_with_donation(gate, step):
    y = gate.pending()
    for _ in range(5):
        (y,) = step(y)
    assert not y.is_ready()
    gate.open()
    assert (np.asarray(y) == 64).all()


def test_a_loop_with_donation_on_a_mesh(cpu, gate):
    mesh = spmd.Mesh(cpu, data=2)
    sharded_step = mesh.compile(ADD, donate=0)
    y = mesh.from_shards([gate.pending(), gate.pending()], (None,))
    for _ in range(5):
        (y,) = sharded_step(y)
    assert not y.is_ready()
    gate.open()
    assert (np.asarray(y) == 64).all()


def test_a_host_array_for_a_donated_parameter(cpu, gate):
    text = ADD.replace("%x, %x", "%x, %y").replace("(%x", f"(%y: tensor<{WIDTH}xf32>, %x")
    (y,) = cpu.compile(text, donate=1)(gate.pending(), X)
    assert not y.is_ready()
    gate.open()
    assert (np.asarray(y) == 3).all()


@pytest.mark.parametrize("fail", [False, True])
def test_a_donated_buffer_is_refused_at_once_and_for_good(cpu, gate, step, fail):
    x = gate.pending()
    (y,) = step(x)
    for is_finished in (False, True):
        for use in (step, np.asarray, np.from_dlpack, cpu.put, type(x).block_until_ready):
            with pytest.raises(errors.FailedPreconditionError, match="donated"):
                use(x)
        x.delete()
        assert (x.is_deleted(), y.is_ready()) == (True, is_finished)
        gate.open(fail)
        while not y.is_ready():
            pass


def test_dropping_and_deleting_what_a_program_uses(cpu, gate):
    exe, x = cpu.compile(ADD), gate.pending()
    (y,), (unused,), moved = exe(x), exe(x), cpu.put(x, cpu.devices[1])
    x.delete()
    moved.delete()
    del exe, x, unused, moved
    gc.collect()
    assert not y.is_ready()
    gate.open()
    assert (np.asarray(y) == 4).all()


def test_the_handles_of_donated_buffers_are_freed_later(make_fake):
    fake = make_fake(ACCELERATOR=1)
    exe = accelerator_client(fake).compile(DOUBLE, donate=0)
    idle = fake.control.FakeLiveHandles()

    def run_ahead():
        fake.control.FakeHoldWork()
        (y,) = exe(*exe(X[:8]))
        fake.control.FakeResumeWork()
        y.block_until_ready()

    run_ahead()
    kept = fake.control.FakeLiveHandles()
    for _ in range(10):
        run_ahead()
    # The fake's copying thread may hold one event a little longer, here or when `kept` was read.
    eventually(lambda: idle < fake.control.FakeLiveHandles() <= kept)
    exe = None
    eventually(lambda: fake.control.FakeLiveHandles() == 0)


def gate_script(handlers):
    return f"""
        sys.path.append({str(Path(__file__).parents[1])!r})
        import ctypes, signal, threading, support.gate
        client = xlaplug.create_client("cpu")
        gate, library = support.gate.Gate(client, {handlers!r}), ctypes.CDLL({handlers!r})
        step = client.compile({ADD!r}, donate=0)
        (y,) = step(gate.pending())
    """


def test_ctrl_c_ends_the_wait_for_a_dropped_client(handlers):
    # The second timer runs before the wait's limit of 10 s, and long after Ctrl-C.
    script = """
        opener = threading.Timer(8, library.SetGate, [True, False])
        opener.start()
        try:
            threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
            del client, gate, step, y
            opener.join()
        except KeyboardInterrupt:
            print(library.IsWaiting())
        opener.cancel()
    """
    assert output_of(gate_script(handlers), script) == "1\n"


def test_a_donation_does_not_block_the_exit(handlers):
    script = """
        try:
            y.block_until_ready(0.1)
        except xlaplug.errors.DeadlineExceededError:
            del client, gate, step, y
        print(library.IsWaiting())
    """
    assert output_of(gate_script(handlers), script) == "1\n"

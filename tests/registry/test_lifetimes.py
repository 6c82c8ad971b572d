import gc
import itertools
import pickle

import numpy as np
import pytest

import xlaplug
from support.processes import run_python
from support.programs import DOUBLE, program

MATMUL = program("1000x1000xf32", "%0 = stablehlo.dot %x, %x : (TYPE, TYPE) -> TYPE")
WORK_IN_FLIGHT = f"""
client = xlaplug.create_client("cpu")
exe = client.compile({MATMUL!r})
x = client.put(np.eye(1000, dtype=np.float32))
for _ in range(12):
    (x,) = exe(x)
"""


def test_every_order_of_destruction_frees_everything(fake):
    # The fake aborts if its client is destroyed before the objects that the client created.
    for order in itertools.permutations(["client", "device", "exe", "x", "y"]):
        held = {"client": xlaplug.create_client(fake)}
        held["device"] = held["client"].devices[1]
        held["exe"] = held["client"].compile(DOUBLE)
        held["x"] = held["client"].put(np.ones(8, np.float32), held["device"])
        (held["y"],) = held["exe"](held["x"])
        for name in order:
            assert fake.control.FakeLiveHandles() > 0
            del held[name]
        assert fake.control.FakeLiveHandles() == 0


def test_buffers_and_executables_work_after_the_client_is_dropped():
    client = xlaplug.create_client("cpu")
    exe, x = client.compile(DOUBLE), client.put(np.ones(8, np.float32))
    del client
    (y,) = exe(x)
    del exe, x
    assert np.asarray(y).tolist() == [2] * 8


@pytest.mark.parametrize(
    "ending",
    [
        "pass",
        "del client, exe, x",
        "cycle = [client, exe, x]; cycle.append(cycle)",
        "import ctypes; ctypes.pythonapi.Py_IncRef(ctypes.py_object(x))",
        "import atexit; atexit.register(lambda: exe(x))",
    ],
)
def test_exit_with_work_in_flight(ending):
    result = run_python(WORK_IN_FLIGHT, ending, "print('end'); sys.exit(7)")
    assert (result.returncode, result.stdout) == (7, "end\n"), result.stderr


@pytest.mark.parametrize(
    "work",
    [
        f"client.compile({DOUBLE!r})",
        "np.asarray(exe(x)[0])",
        pytest.param("client.put(np.ones(4))", marks=pytest.mark.slow),
        # These call back into Python, which releases the GIL by itself.
        "client.put(big.T)",
        pytest.param("exe(big.T)", marks=pytest.mark.slow),
        pytest.param("exe(rows)", marks=pytest.mark.slow),
        pytest.param("np.asarray(x, np.float64)", marks=pytest.mark.slow),
    ],
)
def test_exit_while_daemon_threads_use_the_plugin(work):
    threads = f"""
        import threading, time
        big = np.eye(1000, dtype=np.float32)
        rows = big.tolist()
        def loop():
            for _ in range(10**7):
                {work}
        for _ in range(3):
            threading.Thread(target=loop, daemon=True).start()
        time.sleep(0.2)
        sys.exit(7)
    """
    result = run_python(WORK_IN_FLIGHT, threads)
    assert result.returncode == 7, result.stderr


def test_forked_child_is_refused_and_the_parent_continues():
    fork = f"""
        if (pid := os.fork()) == 0:
            for use in (
                lambda: client.put(np.ones(2)),
                lambda: client.compile({DOUBLE!r}),
                lambda: exe(x),
                lambda: np.asarray(x),
                x.block_until_ready,
                lambda: xlaplug.create_client("cpu"),
            ):
                try:
                    use()
                except xlaplug.Error as error:
                    print("parent process" in str(error) and "spawn" in str(error))
            sys.exit(0)
        print(os.waitpid(pid, 0)[1], np.asarray(exe(x)[0]).trace())
    """
    result = run_python(WORK_IN_FLIGHT, fork)
    assert result.stdout == "True\n" * 6 + "0 1000.0\n", result.stderr


def test_a_forked_child_does_not_run_the_plugins_static_destructors():
    # The exit handler stands for a destructor, which crashes on an object that was half built.
    result = run_python("""
        import ctypes
        client = xlaplug.create_client("cpu")
        libc = ctypes.CDLL(None)
        libc.strdup.restype = ctypes.c_void_p
        libc["__cxa_atexit"](libc.puts, ctypes.c_void_p(libc.strdup(b"destroyed")), None)
        if (pid := os.fork()) == 0:
            sys.exit(3)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
    """)
    assert result.stdout == "3\ndestroyed\n", result.stderr


def test_a_child_forked_before_any_load_has_its_own_client():
    result = run_python(f"""
        xlaplug.Client, xlaplug.list_plugins()
        if (pid := os.fork()) == 0:
            (y,) = xlaplug.create_client().compile({DOUBLE!r})(np.ones(8, np.float32))
            sys.exit(int(np.sum(np.asarray(y))))
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    """)
    assert result.stdout == "16\n", result.stderr


def test_a_failed_compile_does_not_keep_the_client(fake, monkeypatch):
    monkeypatch.setenv("FAKE_PJRT_FAULT", "PJRT_Client_Compile:3")
    gc.disable()
    try:
        xlaplug.create_client(fake).compile(DOUBLE)
    except xlaplug.Error:
        pass
    finally:
        handles = fake.control.FakeLiveHandles()
        gc.enable()
    assert handles == 0


@pytest.mark.parametrize("protocol", [0, 5])
def test_nothing_native_can_be_pickled(cpu, protocol):
    for thing in (cpu, cpu.devices[0], cpu.put(1), cpu.compile(DOUBLE)):
        with pytest.raises(xlaplug.Error, match="cannot be pickled"):
            pickle.dumps(thing, protocol)

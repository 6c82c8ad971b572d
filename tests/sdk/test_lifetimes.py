"""Threads, Ctrl-C and exit, with a Python backend's work in flight."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.processes import output_of, run_python
from support.programs import DOUBLE, program
from support.python_backends import Boxed, Boxing, running
from xlaplug import sdk

X = np.arange(8, dtype=np.float32)
# Each of these defines `step`, which doubles an array with the plugin acme.
HOSTS = {
    "xlaplug": f"""
        double = xlaplug.create_client("acme").compile({DOUBLE!r})
        step = lambda x: double(x)[0]
    """,
    "JAX": """
        os.environ["JAX_PLATFORMS"] = "acme"
        import jax
        step = jax.jit(lambda x: x + x)
    """,
}
START = "x = np.ones(8, np.float32)"


@pytest.mark.parametrize("is_asynchronous", [False, True])
def test_threads_do_not_see_each_others_scratch_memory(is_asynchronous):
    scratch = np.empty(1 << 16, np.float32)

    def negate(x):
        return np.negative(x, out=scratch)

    def work(number):
        x = client.put(np.full_like(scratch, number))
        return all((np.asarray(executable(x)[0]) == -number).all() for _ in range(200))

    with ThreadPoolExecutor(1) as device, ThreadPoolExecutor(4) as callers:
        client = running((lambda x: device.submit(negate, x)) if is_asynchronous else negate)
        executable = client.compile(program(f"{scratch.size}xf32"))
        assert all(callers.map(work, range(4)))


def test_a_thread_safe_backend_is_called_by_threads_at_once():
    meeting = threading.Barrier(3, timeout=60)
    executable = running(lambda x: x + meeting.wait(), is_thread_safe=True).compile(DOUBLE)
    with ThreadPoolExecutor(3) as callers:
        assert {np.asarray(y)[0] for (y,) in callers.map(executable, [X] * 3)} == {0, 1, 2}


@pytest.mark.parametrize("own_arrays", [False, True])
@pytest.mark.parametrize("is_asynchronous", [False, True])
def test_threads_compile_and_run_at_once(own_arrays, is_asynchronous):
    double = (lambda x: Boxed(2 * x.value, 0)) if own_arrays else (lambda x: 2 * x)

    def work(number):
        executable, y = client.compile(DOUBLE), X + number
        for _ in range(60):
            (y,) = executable(y)
        return np.array_equal(y, (X + number) * 2.0**60)

    with ThreadPoolExecutor(2) as device, ThreadPoolExecutor(6) as callers:
        function = (lambda x: device.submit(double, x)) if is_asynchronous else double
        client = running(function, Boxing if own_arrays else sdk.Backend, is_thread_safe=True)
        assert all(callers.map(work, range(12)))


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("place", ["in the function", "behind a future"])
def test_ctrl_c_interrupts_a_call_and_the_next_one_works(install, host, place):
    install(f"""
        import signal
        from concurrent.futures import Future

        def run(x):
            if x[0] != 1:
                return x + x
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            if {place == "behind a future"}:
                return never
            time.sleep(100)

        never = Future()
        class Backend(sdk.Backend):
            def compile(self, program):
                return run
    """)
    script = """
        step(2 * x)
        try:
            step(step(x))
            np.sum(x)
        except KeyboardInterrupt:
            print("interrupted", np.asarray(step(3 * x))[0])
    """
    assert output_of(START, HOSTS[host], script) == "interrupted 6.0\n"


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("own_arrays", [False, True])
def test_exit_with_work_in_flight(install, host, own_arrays):
    install(f"""
        from concurrent.futures import Future

        def run(x):
            future = Future()
            timer = threading.Timer(0.001, future.set_result, [x * 1])
            timer.daemon = True
            timer.start()
            return future

        class Backend(sdk.Backend):
            if {own_arrays}:
                to_device = lambda self, array, device: array
                to_host = lambda self, array: array

            def compile(self, program):
                return run
    """)
    script = """
        import threading, time

        def keep_calling():
            while True:
                np.asarray(step(x))

        step(x)
        if "jax" not in sys.modules or os.environ["JAX_PLATFORMS"] != "acme":
            # JAX itself aborts if a thread is inside one of its calls at exit.
            threading.Thread(target=keep_calling, daemon=True).start()
        time.sleep(0.05)
        pending = [step(x) for _ in range(50)]
        sys.exit(7)
    """
    result = run_python(START, HOSTS[host], script)
    assert result.returncode == 7, result.stderr


def test_an_exit_handler_can_still_use_the_backend(install):
    install("class Backend(sdk.Backend):\n    compile = lambda self, program: lambda x: x + x")
    handler = "import atexit; atexit.register(lambda: print(np.asarray(step(x))[0]))"
    assert output_of(START, handler, HOSTS["xlaplug"]) == "2.0\n"

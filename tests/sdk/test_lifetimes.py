"""Threads, Ctrl-C and exit, with a Python backend's work in flight."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.processes import output_of, run_python
from support.programs import DOUBLE
from support.python_backends import Boxed, Boxing, running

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
        client = running(function, **({"base": Boxing} if own_arrays else {}))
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

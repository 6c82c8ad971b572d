"""Many threads create and drop objects at once. The slow cases do so for 20 times as long."""

import contextlib
import random
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import xlaplug
from support.accelerator import DLPackExporter, accelerator_client, on_gpu
from support.arrays import aligned, is_freed
from support.processes import run_python
from support.programs import program
from xlaplug import errors

IDENTITY = program("64xf32", "%0 = stablehlo.abs %x : TYPE")


@pytest.fixture(params=[1, pytest.param(20, marks=pytest.mark.slow)], ids=["short", "long"])
def scale(request):
    return request.param


def on_threads(work, meanwhile=lambda: time.sleep(0.01)):
    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(work, random.Random(seed)) for seed in range(4)]
        while not all(future.done() for future in futures):
            meanwhile()
    return [future.result() for future in futures]


def stalling(fake):
    control = fake.control

    def stall():
        control.FakeHoldWork()
        time.sleep(0.002)
        control.FakeResumeWork()
        time.sleep(0.0005)

    return stall


def churn(new_client, lend, rounds, rng):
    """Return a weak reference to each array that was shared with a client."""
    references = []
    for _ in range(rounds):
        client = new_client()
        exe = client.compile(IDENTITY, donate=rng.choice([(), 0]))
        held = [client, exe]
        for value in range(20):
            array = aligned(np.full(64, value, np.float32))
            references.append(weakref.ref(array))
            (y,) = exe(client.from_dlpack(lend(array)))
            y = client.put(exe(y)[0], rng.choice(client.devices[:2]))
            if rng.random() < 0.5:
                held.append(y.__dlpack__())
                assert (np.asarray(y) == value).all()
            held.append(y)
        del client, exe, y
        rng.shuffle(held)
        while held:
            held.pop()
    return references


def test_cpu_clients_come_and_go(scale):
    def new_client():
        return xlaplug.create_client("cpu", {"cpu_device_count": 2})

    for references in on_threads(lambda rng: churn(new_client, DLPackExporter, 2 * scale, rng)):
        assert all(map(is_freed, references))


def test_accelerator_clients_come_and_go(make_fake, scale):
    fake = make_fake(ACCELERATOR=1)

    def work(rng):
        return churn(lambda: accelerator_client(fake), on_gpu, 3 * scale, rng)

    for references in on_threads(work, stalling(fake)):
        assert all(map(is_freed, references))
    assert is_freed(lambda: fake.control.FakeLiveHandles() or None)


def test_threads_use_and_delete_the_same_accelerator_views(make_fake, scale):
    fake = make_fake(ACCELERATOR=1)
    client = accelerator_client(fake)
    exe = client.compile(IDENTITY, donate=0)

    def new_view():
        return client.from_dlpack(on_gpu(aligned(np.full(64, 7, np.float32))))

    views = [new_view(), new_view()]

    def work(rng):
        checked = 0
        for _ in range(150 * scale):
            index = rng.randrange(2)
            view = views[index]
            if rng.random() < 0.2:
                views[index] = new_view()
                view.delete()
            with contextlib.suppress(errors.FailedPreconditionError):
                result = exe(view)[0] if rng.random() < 0.5 else client.put(view)
                assert (np.asarray(result) == 7).all()
                checked += 1
        return checked

    assert min(on_threads(work, stalling(fake))) > 0


@pytest.mark.parametrize("resumes", [False, True])
def test_exit_while_an_accelerator_has_imported_arrays(make_fake, scale, resumes):
    fake = make_fake(ACCELERATOR=1)
    script = f"""
        import atexit, ctypes
        sys.path[:0] = {[str(Path(__file__).parents[1])]!r}
        from support.accelerator import accelerator_client, on_gpu
        client, control = accelerator_client({str(fake)!r}), ctypes.CDLL({str(fake)!r})
        exe = client.compile({IDENTITY!r})
        control.FakeHoldWork()
        results = [exe(client.from_dlpack(on_gpu(xlaplug.empty(64)))) for _ in range(100)]
        if {resumes}:
            atexit.register(control.FakeResumeWork)
        sys.exit(7)
    """
    for _ in range(1 + scale // 4):
        result = run_python(script)
        assert (result.returncode, result.stderr) == (7, "")

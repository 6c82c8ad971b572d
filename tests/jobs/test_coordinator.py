"""A healthy job. Its ranks are threads here, and processes where that matters."""

import itertools
import os
import pickle
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.jobs import Job, eventually, is_gone, on_each, stored_keys
from xlaplug import Coordinator, World, errors
from xlaplug._distributed.coordinator import wire
from xlaplug._distributed.coordinator.jaxlib_client import JaxlibClient


@pytest.fixture(scope="module")
def trio():
    job = Job()
    ranks = on_each(range(3), lambda r: Coordinator.start(World(rank=r, size=3, port=job.port), 60))
    yield ranks
    on_each(ranks, Coordinator.close)
    job.close()


def test_keys_that_the_service_would_confuse(trio):
    keys = [b"", b"a", b"a/", b"/a", b"a//b", b"a/b", b"a\0", b"a\0b", b"\xff", b"%FF", b"."]
    for key in keys:
        trio[0].put(key, key + b"\0\xff")
    assert [trio[1].get(key) for key in keys] == [key + b"\0\xff" for key in keys]


def test_any_key_and_value(trio):
    @given(st.binary(), st.binary())
    def round_trip(key, value):
        trio[1].put(b"any" + key, value, overwrite=True)
        assert trio[2].get(b"any" + key, timeout=0) == value

    round_trip()


def test_delete_removes_one_key_which_can_be_put_again(trio):
    others = [b"gone/", b"gone/x", b"gone/:x", b"gone2", b"gone\0", b"gon"]
    for key in [b"gone", *others]:
        trio[0].put(key, "old")
    for coordinator in trio:
        coordinator.delete("gone")
    assert trio[1].try_get("gone") is None
    assert [trio[1].try_get(key) for key in others] == [b"old"] * len(others)
    trio[2].put("gone", "new")
    assert trio[0].get("gone") == b"new"


def test_a_large_value_and_text(trio):
    value = os.urandom(1 << 20) * 24
    trio[1].put("größe", memoryview(value))
    assert trio[2].get("größe".encode(), timedelta(minutes=1)) == value


def test_absent_keys_duplicate_keys_and_wrong_types(trio):
    assert trio[0].try_get("absent") is None
    with pytest.raises(errors.DeadlineExceededError, match=r"'absent' within 0\.05 s"):
        trio[0].get("absent", timeout=0.05)
    trio[0].put("taken", "first")
    with pytest.raises(errors.AlreadyExistsError, match="overwrite=True"):
        trio[1].put("taken", "second")
    assert trio[1].try_get("taken") == b"first"
    with pytest.raises(errors.InvalidArgumentError, match="value is of type int"):
        trio[0].put("number", 3)
    with pytest.raises(errors.FailedPreconditionError, match="pickled"):
        pickle.dumps(trio[0])


def test_a_get_waits_while_other_threads_work(trio):
    with ThreadPoolExecutor(8) as pool:
        gets = [pool.submit(trio[0].get, f"late{i}", float("inf")) for i in range(8)]
        for i in range(8):
            trio[i % 3].put(f"late{i}", str(i))
        assert [int(get.result(60)) for get in gets] == list(range(8))


def test_nobody_passes_a_barrier_early(trio):
    arrivals = []

    def loop(coordinator):
        for step in range(20):
            arrivals.append(step)
            coordinator.barrier("step")
            assert arrivals.count(step) == 3

    before = stored_keys(trio[0])
    on_each(trio, loop)
    # No use leaves anything behind.
    assert stored_keys(trio[0]) == before


def test_threads_share_a_barriers_name(trio):
    arrivals, passes = [[], [], []], [[], [], []]

    def loop(coordinator):
        for _ in range(20):
            arrivals[coordinator.world.rank].append(None)
            coordinator.barrier(timeout=20)
            passes[coordinator.world.rank].append(None)
            assert len(passes[coordinator.world.rank]) <= min(map(len, arrivals))

    on_each(trio * 6, loop)
    assert list(map(len, passes)) == [120] * 3


def test_joining_twice_is_an_error(trio):
    with pytest.raises(errors.AlreadyExistsError, match=r"Coordinator\.current"):
        Coordinator.start(trio[1].world)


def test_with_standard_input_closed(job):
    job.rank(0, 1, "os.close(0); Coordinator.start().barrier()").succeeds()


def test_a_barrier_costs_each_rank_a_fixed_number_of_calls(trio, monkeypatch):
    calls = []
    for kind, name in ((wire.Connection, "send"), (JaxlibClient, "start_call")):
        real = getattr(kind, name)
        monkeypatch.setattr(kind, name, lambda *a, real=real, **k: calls.append(a) or real(*a, **k))
    on_each(trio, lambda coordinator: coordinator.barrier("counted"))
    assert len(calls) == 3


def test_a_barrier_that_times_out_does_so_for_all_and_can_be_used_again(trio):
    for coordinator in (trio[1], trio[0], trio[2]):
        with pytest.raises(
            errors.DeadlineExceededError, match=r"ranks 0, 2 had not reached.*'slow'"
        ):
            coordinator.barrier("slow", timeout=0.1)
    on_each(trio, lambda coordinator: coordinator.barrier("slow"))


def test_one_job_after_another_on_one_port(job):
    code = """
        for turn in range(2):
            with Coordinator.start() as c:
                assert Coordinator.current() is c
                c.put(f"rank{rank}", str(turn))
                assert int(c.get(f"rank{1 - rank}")) == turn
        assert Coordinator.current() is None
        c.close()
        c.get("key")
    """
    for process in job.ranks(2, code):
        assert "is closed" in process.raises("FailedPreconditionError")


def test_the_last_rank_to_close_does_not_blame_the_server(job, monkeypatch):
    coordinator = job.join(0, 1)
    membership, stop = coordinator._membership, coordinator._membership._stop

    def stop_after_the_server_has_ended(*reason):
        eventually(lambda: not membership._watcher.is_alive())
        stop(*reason)

    monkeypatch.setattr(membership, "_stop", stop_after_the_server_has_ended)
    coordinator.close()
    with pytest.raises(errors.FailedPreconditionError, match="is closed"):
        coordinator.get("key")


def test_the_job_outlives_rank_0_and_the_server_ends_with_it(job):
    zero, one = job.ranks(
        2,
        """
        c = Coordinator.start()
        c.put(f"from{rank}", "hello")
        say("joined"), input()
        say(c.get("from0"))
        """,
    )
    zero.hear("joined")
    server = zero.server()
    zero.go_on()
    zero.succeeds()
    one.go_on()
    assert one.succeeds() == "joined\nb'hello'\n"
    eventually(lambda: is_gone(server))


@pytest.mark.slow
def test_a_rank_that_is_slow_to_read_its_welcome(job):
    slow = """
        from xlaplug._distributed.coordinator.joining import Connection
        send = Connection.send
        def send_and_stall(self, kind, **fields):
            send(self, kind, **fields)
            if kind == "attach": time.sleep(1.5)
        Connection.send = send_and_stall
    """
    (alone,) = job.ranks(1, "import jaxlib._jax", slow, "Coordinator.start().barrier()")
    alone.succeeds()


def test_ipv6_loopback_and_a_long_tmpdir(job, tmp_path, monkeypatch):
    folder = tmp_path / ("é " * 60 + "x")
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)

    def meet(rank):
        with Coordinator.start(World(rank=rank, size=2, address="[::1]", port=job.port)) as c:
            c.barrier()
            assert f"at [::1]:{job.port}" in repr(c)

    on_each(range(2), meet)
    eventually(lambda: not list(folder.iterdir()))


TRAINING = """
    with Coordinator.start(preemption_sync=True) as c:
        say("training")
        for step in range(0, 10**6, 10):
            time.sleep(0.002 * (rank + 1))
            if c.reached_sync_point(step):
                say(step)
                break
        c.barrier("saved")
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
"""


def test_after_a_sigterm_all_ranks_stop_at_one_step(job):
    ranks = job.ranks(3, TRAINING)
    for process in ranks:
        process.hear("training")
    ranks[0].server().terminate()
    ranks[2].handle.terminate()
    (output,) = {process.succeeds() for process in ranks}
    assert output.split()[1].isdigit()


def test_preemption_sync_stores_nothing(job):
    coordinator = job.join(0, 1, preemption_sync=True)
    steps = itertools.count()
    assert not any(coordinator.reached_sync_point(next(steps)) for _ in range(1000))
    signal.raise_signal(signal.SIGTERM)
    eventually(lambda: coordinator.reached_sync_point(next(steps)))
    assert stored_keys(coordinator) == set()
    coordinator.put("key", "value")
    assert len(stored_keys(coordinator)) == 1


@pytest.mark.slow
def test_preemption_sync_does_not_wait_for_a_dead_rank(job):
    zero, one = job.ranks(2, TRAINING)
    zero.hear("training")
    one.handle.suspend()
    zero.handle.terminate()
    one.handle.kill()
    zero.raises("RankFailedError", 1)


@pytest.mark.slow
def test_a_sigterm_after_a_rank_has_finished_raises_an_error(job):
    zero = job.rank(0, 2, TRAINING)
    job.rank(1, 2, "Coordinator.start(preemption_sync=True)").succeeds()
    zero.hear("training")
    zero.handle.terminate()
    assert "no step can be agreed" in zero.raises("RankFailedError", 1)


def test_sigterm_is_handled_only_on_request(job):
    code = "c = Coordinator.start(); say('joined'); input()"
    (alone,) = job.ranks(1, code)
    alone.hear("joined")
    alone.handle.terminate()
    assert alone.end() == -signal.SIGTERM


def test_a_forked_worker_can_be_terminated(job):
    code = """
        import warnings; warnings.simplefilter("ignore")
        c = Coordinator.start(preemption_sync=True)
        if os.fork() == 0: signal.raise_signal(signal.SIGTERM), os._exit(0)
        say(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert job.rank(0, 1, code).succeeds() == f"{-signal.SIGTERM}\n"


def test_a_replaced_handler_is_an_error(job, request):
    request.addfinalizer(partial(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM)))
    coordinator = job.join(0, 1, preemption_sync=True)
    signal.signal(signal.SIGTERM, print)
    with pytest.raises(errors.FailedPreconditionError, match=r"signal\.signal"):
        coordinator.reached_sync_point(0)

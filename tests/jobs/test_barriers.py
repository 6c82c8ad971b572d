"""Barriers that are interrupted, and what the server remembers of a barrier."""

import signal
from types import SimpleNamespace

import pytest

from support.jobs import PATIENCE, eventually, on_each, paused, stored_keys
from xlaplug import errors
from xlaplug._distributed.coordinator.server.barrier_table import BarrierTable
from xlaplug._distributed.coordinator.server.rank_table import RankConnection


def interrupt_barrier(coordinator, name, meanwhile=lambda: None):
    """Raise KeyboardInterrupt in the barrier, once it has sent its arrival."""
    membership = coordinator._membership

    def wait(*_):
        del membership.wait
        meanwhile()
        raise KeyboardInterrupt

    membership.wait = wait
    with pytest.raises(KeyboardInterrupt):
        coordinator.barrier(name)


def wait_until_heard(coordinator):
    """Return once the server has handled everything that this rank has sent."""
    received = coordinator._membership.received
    pongs = received["pong"]
    coordinator._membership.control.send("ping")
    eventually(lambda: received["pong"] > pongs)


def test_after_ctrl_c_the_peer_waits_for_the_retry(job):
    code = """
        c = Coordinator.start()
        try: c.barrier("x")
        except KeyboardInterrupt: say("interrupted")
        input()
        c.put("saved", "1")
        c.barrier("x")
        c.barrier("x")
    """
    announce = """
        from xlaplug._distributed.coordinator.wire import Connection
        send = Connection.send
        Connection.send = lambda self, kind, **fields: (send(self, kind, **fields), say(kind))
    """
    one, zero = job.rank(1, 2, announce, code), job.join(0, 2)
    one.hear("arrive")
    one.handle.send_signal(signal.SIGINT)
    one.hear("interrupted")
    passing = job.on_thread(lambda: (zero.barrier("x"), zero.try_get("saved"))[1])
    with pytest.raises(TimeoutError):
        passing.result(0.3)
    one.go_on()
    assert passing.result(PATIENCE) == b"1"
    zero.barrier("x")
    one.succeeds()


def test_an_interrupted_rank_counts_as_absent(job):
    zero, one = job.join_all(2)
    interrupt_barrier(one, "x")
    wait_until_heard(one)
    for coordinator in (zero, one):
        with pytest.raises(errors.DeadlineExceededError, match=r"0\.1 s, rank 1 had not reached"):
            coordinator.barrier("x", timeout=0.1)
    on_each([zero, one], lambda coordinator: coordinator.barrier("x"))


def test_a_retry_does_not_count_twice_if_the_barrier_passed_first(job):
    zero, one = job.join_all(2)
    interrupt_barrier(one, "x", meanwhile=lambda: zero.barrier("x"))
    one.barrier("x", timeout=0)
    with pytest.raises(errors.DeadlineExceededError, match="rank 1 had not reached"):
        zero.barrier("x", timeout=0.1)


def test_a_withdrawal_counts_even_if_the_server_reads_it_late(job):
    zero, one = job.join_all(2)
    with paused(job.server()):
        interrupt_barrier(one, "x")
        waiting = job.on_thread(zero.barrier, "x")
        eventually(lambda: zero._membership.answers)
    with pytest.raises(TimeoutError):
        waiting.result(0.3)
    one.barrier("x")
    waiting.result(PATIENCE)


def test_new_names_leave_nothing_in_the_store_or_in_a_rank(job):
    ranks = job.join_all(2)
    on_each(ranks, lambda coordinator: [coordinator.barrier(f"step {i}") for i in range(200)])
    assert stored_keys(ranks[0]) == set()
    assert not any(x._membership.answers or x._barriers._abandoned for x in ranks)


def test_a_long_name(job):
    ranks = job.join_all(2)
    on_each(ranks, lambda coordinator: coordinator.barrier(b"\xff" * 100_000))
    with pytest.raises(errors.DeadlineExceededError, match="rank 1 had not reached"):
        ranks[0].barrier(b"\xff" * 100_000, timeout=0)


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([(0, "arrive"), (1, "arrive")], ["passed", "passed"]),
        ([(0, "arrive"), (0, "withdraw")], ["withdrawn"]),
        ([(0, "arrive"), (0, "expire"), (1, "arrive")], ["expired", "expired"]),
    ],
)
def test_the_server_forgets_a_barrier_that_has_ended(steps, expected):
    answers = []
    control = SimpleNamespace(send=lambda kind, **_: answers.append(kind))
    ranks, table = [RankConnection(number, "", control) for number in range(2)], BarrierTable(2)
    for index, (rank, kind) in enumerate(steps):
        assert bool(table._uses) == (index > 0)
        request = {"type": kind, "name": "x", "number": 1, "value": 0, "seconds": 1.0}
        (table.arrive if kind == "arrive" else table.give_up)(ranks[rank], request)
        table.decide(is_job_intact=True)
    assert (answers, table._uses) == (expected, {})

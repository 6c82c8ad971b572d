"""Time-outs hold while the service's process is paused, and the job goes on afterwards."""

from concurrent.futures import wait
from dataclasses import replace
from threading import Event

import pytest

from support.jobs import PATIENCE, eventually, on_each, paused
from xlaplug import errors
from xlaplug._distributed.coordinator.config import STEP_TIMEOUT


def all_time_out(job, *calls):
    """The calls must not get the long wait that a busy server is given."""
    futures = [job.on_thread(call) for call in calls]
    assert not wait(futures, STEP_TIMEOUT / 2).not_done
    for future in futures:
        with pytest.raises(errors.DeadlineExceededError, match="gave no answer in time"):
            future.result()


def test_every_call_times_out(job):
    zero, one = job.join_all(2)
    zero.put("there", "value")
    zero._membership.config = replace(zero._membership.config, timeout=0.1)
    with paused(job.server()):
        all_time_out(
            job,
            lambda: one.get("there", timeout=0.1),
            lambda: one.get("never", timeout=0),
            lambda: one.barrier("x", timeout=0.1),
            lambda: zero.try_get("there"),
            lambda: zero.put("new", "value"),
            lambda: zero.delete("old"),
        )
    assert one.get("there") == b"value"
    on_each([zero, one], lambda coordinator: coordinator.barrier("y", PATIENCE))


def test_a_barrier_that_timed_out_on_one_rank_fails_on_all_and_can_be_used_again(job):
    zero, one = job.join_all(2)
    with paused(job.server()):
        patient = job.on_thread(zero.barrier, "x")
        eventually(lambda: zero._membership.answers)
        all_time_out(job, lambda: one.barrier("x", timeout=0.1))
    with pytest.raises(errors.DeadlineExceededError):
        patient.result(PATIENCE)
    on_each([zero, one], lambda coordinator: coordinator.barrier("x"))


def test_a_barrier_that_passed_while_its_answer_was_held_up_is_not_used_again(job):
    zero, one = job.join_all(2)
    released, handle = Event(), one._membership._handle
    one._membership._handle = lambda message: (released.wait(PATIENCE), handle(message))
    passing = job.on_thread(zero.barrier, "x")
    eventually(lambda: zero._membership.answers)
    all_time_out(job, lambda: one.barrier("x", timeout=0.1))
    released.set()
    passing.result(PATIENCE)
    with pytest.raises(errors.AbortedError, match="out of step"):
        one.barrier("x")


def test_a_write_that_timed_out_does_not_undo_a_later_one(job):
    (alone,) = job.join_all(1)
    hasty = replace(alone._keys, timeout=0)
    with paused(job.server()):
        # The service reads the short value first if both are sent at once.
        all_time_out(job, lambda: hasty.put(b"key", bytes(16 << 20), overwrite=True))
        later = job.on_thread(lambda: alone.put("key", "new", overwrite=True))
        eventually(lambda: len(alone._membership.jaxlib._calls) == 2)
    later.result(PATIENCE)
    eventually(lambda: not alone._membership.jaxlib._calls)
    assert alone.get("key")[:10] == b"new"


def test_joining_times_out(job):
    job.join_on_thread(0, 3)
    job.wait_for_ranks(job.server(), 1)
    with paused(job.server()), pytest.raises(errors.DeadlineExceededError, match="not answer"):
        job.join_on_thread(1, 3, timeout=0.1).result(STEP_TIMEOUT / 2)

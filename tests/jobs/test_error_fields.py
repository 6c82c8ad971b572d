"""An error keeps its summary, hint and fields on the way to another rank or to the launcher."""

import threading

import pytest

import xlaplug
from support.jobs import on_each
from xlaplug import Coordinator, World, errors
from xlaplug._distributed import first_failure
from xlaplug._distributed.coordinator import jaxlib_service

FIELDS = {"variable": "ACME_MODE", "options": ("mode",), "requirement": "acme>=2"}


def fields_of(error):
    return {name: getattr(error, name) for name in FIELDS}


def test_a_barriers_time_out_and_a_ranks_failure(job, tmp_path, monkeypatch):
    (record := tmp_path / "failures").touch()
    monkeypatch.setenv(first_failure.VARIABLE, str(record))
    zero, one = on_each(range(2), lambda r: Coordinator.start(World(rank=r, size=2, port=job.port)))
    with zero:
        for coordinator in (zero, one):
            with pytest.raises(errors.DeadlineExceededError) as caught:
                coordinator.barrier("slow", timeout=0.05)
            assert (
                caught.value.summary == "After 0.05 s, rank 1 had not reached the barrier 'slow'."
            )
            assert caught.value.hint.endswith("allow a longer time-out.")

        with pytest.raises(errors.LoadError), one:
            raise errors.LoadError("The mode is wrong.", hint="Change it.", **FIELDS)
        with pytest.raises(errors.RankFailedError) as caught:
            zero.get("never")
    for error in (caught.value, first_failure.read(record).error):
        assert error.summary.endswith("failed: xlaplug.errors.LoadError: The mode is wrong.")
        assert error.hint.startswith("Change it.\nSee that rank's output")
        assert (error.rank, fields_of(error)) == (1, FIELDS)


def test_a_refusal_and_a_time_out_while_joining(job):
    job.join_on_thread(0, 3)
    refusal = job.join_on_thread(1, 2).exception()
    assert refusal.summary.endswith("has a world size of 2, but rank 0 has 3.")
    assert (refusal.variable, refusal.hint[:15]) == ("WORLD_SIZE", "Give every rank")
    job.wait_for_ranks(job.server(), 1)
    time_out = job.join_on_thread(1, 3, timeout=0.2).exception()
    assert time_out.summary.endswith(refusal.summary)
    assert time_out.hint.startswith("Check that they started")


def test_spawn_keeps_the_parts_of_an_error_that_cannot_be_pickled():
    def work():
        error = errors.LoadError("The mode is wrong.", hint="Change it.", **FIELDS)
        error.lock = threading.Lock()
        raise error

    with pytest.raises(errors.RankFailedError) as caught:
        xlaplug.spawn(work)
    error = caught.value
    assert error.summary == "Rank 0 exited with status 1.\nIt raised LoadError: The mode is wrong."
    assert (error.rank, error.hint, fields_of(error)) == (0, "Change it.", FIELDS)


@pytest.mark.parametrize(
    ("text", "kind", "quoted"),
    [
        ("NOT_FOUND: No such key: a\nThe RPC's details", errors.NotFoundError, "No such key: a"),
        ("NEW_STATUS: odd", errors.InternalError, "odd"),
        ("bad call: odd", errors.InternalError, "bad call: odd"),
    ],
)
def test_jaxlibs_status_chooses_the_class(text, kind, quoted):
    error = jaxlib_service.error_of(RuntimeError(text))
    assert (type(error), error._upstream) == (kind, quoted)

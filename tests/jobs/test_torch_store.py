"""CoordinatorStore's own methods. test_other_launchers.py runs a process group on it."""

from dataclasses import replace
from datetime import timedelta
from importlib.util import find_spec

import pytest

from support.jobs import PATIENCE, on_each, paused, require, stored_keys
from xlaplug import errors

# Importing torch is slow.
pytestmark = [pytest.mark.cluster, pytest.mark.slow]


@pytest.fixture
def stores(job):
    require(find_spec("torch"), "torch")
    from xlaplug.torch import CoordinatorStore

    return [CoordinatorStore(coordinator) for coordinator in job.join_all(3)]


def test_deleted_keys_leave_nothing_behind(stores):
    store = stores[0]
    store.set("a", "1"), store.set("a/b", "2"), store.add("n", 3), store.compare_set("c", "", "4")
    assert (store.delete_key("a"), store.delete_key("a")) == (True, False)
    assert (store.num_keys(), store.get("a/b")) == (3, b"2")
    assert all(map(store.delete_key, ["a/b", "n", "c"]))
    assert stored_keys(store._coordinator) == set()
    assert store.add("n", 1) == 1


def test_only_one_rank_is_told_that_it_deleted_a_key(stores):
    for _ in range(20):
        stores[0].set("key", "value")
        assert sum(on_each(stores, lambda store: store.delete_key("key"))) == 1


def test_a_call_that_times_out_does_not_keep_its_key_locked(job, stores):
    membership = stores[0]._coordinator._membership
    membership.config = replace(membership.config, timeout=0.1)
    with paused(job.server()):
        with pytest.raises(errors.DeadlineExceededError, match="no answer"):
            stores[0].compare_set("key", "", "first")
        with pytest.raises(errors.DeadlineExceededError, match="no answer"):
            stores[1].wait(["never"], timedelta(seconds=0.1))
    assert stores[1].get("key") == b"first"
    assert job.on_thread(stores[1].compare_set, "key", "first", "next").result(PATIENCE) == b"next"

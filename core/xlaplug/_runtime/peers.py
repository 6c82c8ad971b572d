"""The other processes of a client that spans a job, as its store shows them."""

import hashlib
import json
import threading
import time
import weakref
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from xlaplug import errors
from xlaplug._distributed.coordinator.api import Coordinator
from xlaplug._distributed.coordinator.config import default_timeout
from xlaplug._distributed.ranks import name_ranks
from xlaplug._distributed.stores import Store

_SAME_CALLS = "Make the same calls on a mesh, in the same order, in every process of the mesh."
# After this long, a wait looks for ranks that have left or that have gone on without it.
_WAIT_SECONDS = 1
_MOST_VARIANTS = 4


class _Progress(NamedTuple):
    """What a rank has done with one group. It is replaced whole, so threads can read it."""

    exchanges: int = 0
    runs: int = 0
    checksum: int = 0
    # This is empty if there has been an exchange since the last run.
    last_run: str = ""


class _Group:
    def __init__(self, ranks: tuple[int, ...], own: int, folder: bytes) -> None:
        self.ranks, self.own, self._folder = ranks, own, folder
        self.progress = _Progress()
        self.is_abandoned = False

    def key(self, exchange: int, name: int | str) -> bytes:
        return self._folder + f"{exchange}/{name}".encode()


class Peers:
    """Exchanges are paired by their order among those of the same ranks.

    A piece of `work` is described by the words that complete "Rank 0 is about to".
    """

    def __init__(self, store: Store, prefix: bytes) -> None:
        self._store, self._prefix = store, prefix
        self._coordinator = store if isinstance(store, Coordinator) else None
        self._groups: dict[tuple[tuple[int, ...], bool], _Group] = {}
        self._disagreements: list[dict[int, str]] = []
        self._lock = threading.Lock()

    def check_ranks(self) -> None:
        """Raise an error if a rank is known to have failed. Only the coordinator can know that."""
        if self._disagreements:
            raise _disagreement(self._disagreements[0], _SAME_CALLS)
        if self._coordinator:
            self._coordinator._check_ranks()

    def record_run(self, ranks: tuple[int, ...], own: int, work: str) -> None:
        """Count a run that is too quick to be worth an exchange. The next exchange compares it."""
        with self._lock:
            group = self._group(ranks, own)
            exchanges, runs, checksum, _ = group.progress
            checksum = zlib.crc32(work.encode(), checksum)
            group.progress = _Progress(exchanges, runs + 1, checksum, work)

    def agree(self, ranks: tuple[int, ...], own: int, work: str, note: Any, hint: str) -> list[Any]:
        """Check that all the ranks are about to do the same work, and return their notes."""
        self.check_ranks()
        with self._lock:
            group = self._group(ranks, own)
            now = group.progress._replace(exchanges=group.progress.exchanges + 1, last_run="")
            group.progress = now
        if group.is_abandoned:
            raise errors.FailedPreconditionError(
                f"An earlier wait for {name_ranks(ranks)} failed, so they are out of step.",
                hint="Restart the job.",
            )
        try:
            entries = _Exchange(self._store, self._coordinator, group, now, work).run(hint, note)
        except BaseException:
            group.is_abandoned = True
            raise
        works, histories, hints, notes = zip(*entries, strict=True)
        if len(set(histories)) > 1:
            raise _disagreement(dict(zip(ranks, histories, strict=True)), _SAME_CALLS)
        if len(set(works)) > 1:
            by_rank = dict(zip(ranks, works, strict=True))
            raise _disagreement(by_rank, hint if len(set(hints)) == 1 else _SAME_CALLS)
        return list(notes)

    def _group(self, ranks: tuple[int, ...], own: int) -> _Group:
        # A thread that places the next batch does so in no fixed order with the main one.
        key = (ranks, threading.current_thread() is threading.main_thread())
        if key not in self._groups:
            if not self._groups:
                self._start_watching()
            name = hashlib.sha256(ascii(key).encode()).hexdigest()[:16]
            self._groups[key] = _Group(ranks, own, self._prefix + f"mesh/{name}/".encode())
        return self._groups[key]

    def _start_watching(self) -> None:
        stop = threading.Event()
        arguments = (self._store, self._groups, self._disagreements, stop)
        thread = threading.Thread(target=_watch, args=arguments, name="xlaplug-peers", daemon=True)
        thread.start()
        # This also runs at exit, when no thread may be left inside a native store.
        weakref.finalize(self, _stop_watching, thread, stop)


def _watch(
    store: Store, groups: Mapping[Any, _Group], found: list[dict[int, str]], stop: threading.Event
) -> None:
    """Tell a rank that waits for an exchange if this one has run a program in its place."""
    while not found and not stop.wait(_WAIT_SECONDS):
        for group in list(groups.values()):
            exchanges, runs, _, last_run = group.progress
            # The store's failures are raised in the threads that do the work.
            with suppress(Exception):
                if last_run and (waiting := store.try_get(group.key(exchanges + 1, "waiting"))):
                    rank, its_runs, work = json.loads(waiting)
                    if its_runs < runs:
                        found.append({group.own: last_run, rank: work})
                        answer = json.dumps([group.own, last_run]).encode()
                        store.put(group.key(exchanges + 1, "ahead"), answer)


def _stop_watching(thread: threading.Thread, stop: threading.Event) -> None:
    stop.set()
    if thread is not threading.current_thread():
        thread.join(_WAIT_SECONDS)


class _Exchange:
    """The first rank collects the entries, so that each other rank needs only three messages."""

    def __init__(
        self,
        store: Store,
        coordinator: Coordinator | None,
        group: _Group,
        now: _Progress,
        work: str,
    ) -> None:
        self._store, self._coordinator, self._group = store, coordinator, group
        self._now, self._work = now, work
        self._timeout = coordinator._seconds(None) if coordinator else default_timeout()
        self._end = time.monotonic() + self._timeout
        self._has_announced = False

    def run(self, hint: str, note: Any) -> list[Any]:
        group, now = self._group, self._now
        history = f"go on after {now.runs} run(s) with the checksum {now.checksum:08x}"
        entry = json.dumps([self._work, history, hint, note]).encode()
        self._store.put(self._key(group.own), entry)
        if group.own == group.ranks[0]:
            others = (self._get(rank, [rank]) for rank in group.ranks[1:])
            collected = b"[%s]" % b",".join([entry, *others])
            self._store.put(self._key("all"), collected)
            # Every rank has come to this exchange, so none still reads the previous one.
            self._delete(group.key(now.exchanges - 1, "all"))
        else:
            collected = self._get("all", group.ranks)
        self._delete(self._key(group.own))
        if self._has_announced:
            self._delete(self._key("waiting"))
        entries: list[Any] = json.loads(collected)
        return entries

    def _get(self, name: int | str, writers: Sequence[int]) -> bytes:
        own = self._group.own
        purpose = f"while rank {own} waited to {self._work}"
        while True:
            # This is read first, because a rank may leave just after it has written.
            departed = self._coordinator and self._coordinator._membership.first_departed
            left = self._end - time.monotonic()
            with suppress(TimeoutError, errors.DeadlineExceededError):
                return bytes(self._store.get(self._key(name), min(max(left, 0), _WAIT_SECONDS)))
            if ahead := self._store.try_get(self._key("ahead")):
                rank, its_run = json.loads(ahead)
                raise _disagreement({rank: its_run, own: self._work}, _SAME_CALLS)
            if isinstance(departed, int) and departed in writers:
                raise errors.RankFailedError(
                    f"Rank {departed} left the job, {purpose}.", departed, hint=_SAME_CALLS
                )
            if left <= _WAIT_SECONDS:
                absent = [x for x in self._group.ranks if not self._store.try_get(self._key(x))]
                raise errors.DeadlineExceededError(
                    f"After {self._timeout:g} s, {name_ranks(absent or writers)} had not come, "
                    f"{purpose}.",
                    hint=f"{_SAME_CALLS} For a slow rank, raise XLAPLUG_COORDINATOR_TIMEOUT.",
                )
            if not self._has_announced:
                self._has_announced = True
                with suppress(errors.AlreadyExistsError):
                    waiting = json.dumps([own, self._now.runs, self._work]).encode()
                    self._store.put(self._key("waiting"), waiting)

    def _key(self, name: int | str) -> bytes:
        return self._group.key(self._now.exchanges, name)

    def _delete(self, key: bytes) -> None:
        if delete := getattr(self._store, "delete", None):
            delete(key)


def _disagreement(works: Mapping[int, str], hint: str) -> errors.Error:
    ranks_by_work = defaultdict(list)
    for rank, work in sorted(works.items()):
        ranks_by_work[work].append(rank)
    variants = list(ranks_by_work.items())
    parts = [
        f"{name_ranks(ranks)} {'is' if len(ranks) == 1 else 'are'} about to {work}"
        for work, ranks in variants[:_MOST_VARIANTS]
    ]
    if others := [rank for _, ranks in variants[_MOST_VARIANTS:] for rank in ranks]:
        parts.append(f"{name_ranks(others)} differ from these too")
    return errors.FailedPreconditionError(
        f"The job's ranks disagree: {'; '.join(parts)}.", hint=hint
    )

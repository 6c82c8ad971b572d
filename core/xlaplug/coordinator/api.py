import operator
import os
import threading
from dataclasses import replace
from types import TracebackType
from typing import Self, TypeAlias

from xlaplug import errors
from xlaplug.coordinator.barrier import Barriers
from xlaplug.coordinator.keys import Keys
from xlaplug.coordinator.membership import Membership
from xlaplug.coordinator.preemption import PreemptionSync, check_can_take_sigterm
from xlaplug.coordinator.terms import Terms, seconds, terms_of
from xlaplug.coordinator.tls import MutualTls
from xlaplug.distributed.world import World

Data: TypeAlias = str | bytes | bytearray | memoryview

_open: list["Coordinator"] = []
_joining_for_client = threading.Lock()


class Coordinator:
    """This process's membership of a job, from `Coordinator.start`. Any thread may use it.

    Keys and values are bytes; text is encoded as UTF-8. Time-outs are in seconds, and by default
    that of `start`. Once a rank has failed, whatever would wait raises an error that names it.
    """

    def __init__(self, terms: Terms) -> None:
        if not isinstance(terms, Terms):
            raise errors.InvalidArgumentError(
                "A Coordinator cannot be constructed directly.",
                hint="Call Coordinator.start(world).",
            )
        self._membership = Membership(terms)
        self._root = Keys(self._membership)
        self._keys = self._root.folder(b"keys")
        self._barriers = Barriers(self._root.folder(b"barriers"))
        self._preemption = (
            PreemptionSync(self._root.folder(b"preemption")) if terms.preemption_sync else None
        )
        self._lasts_until_exit = False

    @classmethod
    def start(
        cls,
        world: World | None = None,
        timeout: float | None = None,
        *,
        link_timeout: float | None = None,
        tls: MutualTls | None = None,
        preemption_sync: bool = False,
    ) -> "Coordinator":
        """Join the job, and return when all of its ranks have. Rank 0 starts the service.

        `world` is by default the environment's, and `timeout` 300. A host that is unreachable for
        `link_timeout`, by default 10, counts as dead. `preemption_sync` takes over SIGTERM.
        """
        terms = terms_of(world, timeout, link_timeout, tls, preemption_sync)
        if preemption_sync:
            check_can_take_sigterm()
        for joined in _open:
            if joined._is_for(terms) and (joined._lasts_until_exit or terms.endpoint.port):
                return joined._shared_on(terms)
        coordinator = cls(terms)
        _open.append(coordinator)
        return coordinator

    @classmethod
    def current(cls) -> "Coordinator | None":
        """The coordinator that this process joined last and has not closed."""
        return _open[-1] if _open else None

    @property
    def world(self) -> World:
        return self._membership.terms.world

    def put(self, key: Data, value: Data, *, overwrite: bool = False) -> None:
        """Publish a value. Without `overwrite`, a key can be put only once."""
        if not self._keys.put(_bytes(key, "key"), _bytes(value, "value"), overwrite=overwrite):
            raise errors.AlreadyExistsError(
                f"The key {_shown(key)} has a value already.",
                hint="Use another, or pass overwrite=True.",
            )

    def get(self, key: Data, timeout: float | None = None) -> bytes:
        """The key's value, as soon as some rank has put it."""
        limit = self._seconds(timeout)
        if (value := self._keys.wait_for(_bytes(key, "key"), limit)) is None:
            leaver = self._membership.first_to_leave
            raise errors.DeadlineExceededError(
                f"No rank put the key {_shown(key)} within {limit:g} s"
                + ("." if leaver is None else f", and rank {leaver} has left the job."),
                hint="Check the rank that should put it, or allow a longer time-out.",
            )
        return value

    def try_get(self, key: Data) -> bytes | None:
        """The key's value, or None if it has none yet."""
        if (value := self._keys.try_get(_bytes(key, "key"))) is None:
            # Otherwise a loop that polls for a dead rank's key would never end.
            self._membership.check()
        return value

    def barrier(self, name: Data = "", timeout: float | None = None) -> None:
        """Wait until every rank has called this with the same name, as often as this one has."""
        self._barriers.wait(_bytes(name, "name"), self._seconds(timeout))

    def check(self) -> None:
        """Raise the job's fault, if it has one. This sends nothing."""
        self._membership.check()

    def reached_sync_point(self, step: int) -> bool:
        """Call this at every step. After a SIGTERM to any rank it is true once, at one step."""
        if not self._preemption:
            raise errors.FailedPreconditionError(
                "Preemption sync is off.", hint="Pass preemption_sync=True to Coordinator.start."
            )
        if not hasattr(step, "__index__"):
            raise errors.InvalidArgumentError(f"The step is {step!r}.", hint="Give an integer.")
        if self._membership.ending:
            self._membership.check()
        return self._preemption.reached(operator.index(step))

    def close(self) -> None:
        """Leave the job. One that `create_client` joined stays until the process exits."""
        self._close(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        failure: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        succeeded = isinstance(failure, SystemExit) and failure.code in (None, 0)
        self._close(None if succeeded else failure)

    def _share_client(self) -> tuple[object, str]:
        """Stay open until the process exits, and return jaxlib's client and the address."""
        self._lasts_until_exit = True
        return self._membership._engine.client, str(self._membership.terms.endpoint)

    def _check_ranks(self) -> None:
        """Unlike `check`, this allows a closed coordinator, which a running program may outlive."""
        if isinstance(self._membership.fault or self._membership.ending, errors.RankFailedError):
            self.check()

    def _close(self, failure: BaseException | None) -> None:
        if self._lasts_until_exit and failure is None:
            return
        _open[:] = [other for other in _open if other is not self]
        try:
            self._membership.close(failure)
        finally:
            if self._preemption:
                self._preemption.stop()

    def _shared_on(self, terms: Terms) -> "Coordinator":
        if not self._lasts_until_exit:
            raise errors.AlreadyExistsError(
                f"This process has already joined the job as rank {self.world.rank}.",
                hint="Use Coordinator.current(), or close that first.",
            )
        wanted = replace(self._membership.terms, timeout=terms.timeout)
        if terms != wanted:
            raise errors.FailedPreconditionError(
                "create_client has already joined this job, on other terms.",
                hint="Call Coordinator.start before it.",
            )
        self._membership.terms = wanted
        return self

    def _is_for(self, terms: Terms) -> bool:
        return (self.world, self._membership.terms.endpoint) == (terms.world, terms.endpoint)

    def _seconds(self, timeout: float | None) -> float:
        return seconds(timeout, self._membership.terms.timeout)

    def __repr__(self) -> str:
        world, endpoint = self.world, self._membership.terms.endpoint
        return f"<xlaplug.Coordinator at {endpoint}, rank {world.rank} of {world.size}>"

    def __reduce__(self) -> str:
        raise errors.FailedPreconditionError(
            "A coordinator cannot be pickled or copied.",
            hint="Call Coordinator.start in each process.",
        )


def check_can_join() -> None:
    if not Coordinator.current():
        terms_of(None, None, None, None, False)


def for_client() -> Coordinator:
    """The open coordinator, else one that stays for as long as any client might need it."""
    with _joining_for_client:
        if not (coordinator := Coordinator.current()):
            coordinator = Coordinator.start()
            coordinator._lasts_until_exit = True
        return coordinator


def _bytes(data: object, what: str) -> bytes:
    if isinstance(data, str):
        return data.encode(errors="surrogatepass")
    if isinstance(data, bytes | bytearray | memoryview):
        return bytes(data)
    raise errors.InvalidArgumentError(
        f"The {what} is of type {type(data).__name__}.", hint="Give bytes or text."
    )


def _shown(key: Data) -> str:
    return repr(key[:200])


def _forget_after_fork() -> None:
    while _open:
        # A worker that ignored SIGTERM could not be terminated by its pool.
        if preemption := _open.pop()._preemption:
            preemption.stop()


os.register_at_fork(after_in_child=_forget_after_fork)

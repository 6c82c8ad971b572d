import operator
import os
import threading
from dataclasses import replace
from typing import Self, TypeAlias

from xlaplug import errors
from xlaplug._distributed.coordinator.barrier import Barriers
from xlaplug._distributed.coordinator.config import JoinConfig, resolve_config, seconds
from xlaplug._distributed.coordinator.keys import Keys
from xlaplug._distributed.coordinator.membership import Membership
from xlaplug._distributed.coordinator.preemption import PreemptionSync
from xlaplug._distributed.coordinator.tls import MutualTls
from xlaplug._distributed.world import World

Data: TypeAlias = str | bytes | bytearray | memoryview

_open: list["Coordinator"] = []
_joining_for_client = threading.Lock()


class Coordinator:
    """This process's membership of a job. Get it from `Coordinator.start`; any thread may use it.

    Keys and values are bytes, and text is encoded as UTF-8. Once a rank has failed, every call that
    would wait raises `RankFailedError`. Ctrl-C interrupts any call. Leaving a `with` block closes
    the coordinator, and if an exception ends the block, this rank counts as failed. A forked child
    cannot use the coordinator, and its exit changes nothing.

    Time-outs are in seconds, and default to that of `start`, which `put`, `try_get` and `delete`
    always have. When one expires, the call still waits for the service's last answer, so that
    `get(key, timeout=0)` finds a value that is there. So `DeadlineExceededError` comes 1.5 s late
    if the service is paused or silent, and at most about 30 s late if it is busy but answers pings.
    The job can continue after a pause. A `put` or `delete` that timed out may still take effect,
    but never after a later one of the same rank.
    """

    def __init__(self, config: JoinConfig) -> None:
        if not isinstance(config, JoinConfig):
            raise errors.InvalidArgumentError(
                "A Coordinator cannot be constructed directly.",
                hint="Call Coordinator.start(world).",
            )
        self._membership = Membership(config)
        self._keys = Keys(self._membership, "xlaplug/keys")
        self._barriers = Barriers(self._membership)
        self._preemption = PreemptionSync(self._barriers) if config.preemption_sync else None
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
        """Join the job, and return the coordinator once all ranks have joined.

        The ranks may start in any order. If rank 0 is late, the others join within 0.25 s of its
        start. Rank 0 gives the service's process at least 30 s to start, whatever the time-out.

        Args:
            world: This process's place in the job. The default is `World.from_env()`.
            timeout: The seconds to wait, here and by default in later calls. The default is
                `XLAPLUG_COORDINATOR_TIMEOUT`, or 300.
            link_timeout: The seconds that a host may be unreachable before it counts as dead. The
                default is `XLAPLUG_COORDINATOR_LINK_TIMEOUT`, or 10.
            tls: The files for mutual TLS. The default comes from JAX's `JAX_MTLS_CERT_FILE`,
                `JAX_MTLS_KEY_FILE`, `JAX_MTLS_CA_FILE` and `JAX_MTLS_PEER_URI_PREFIX`.
            preemption_sync: Whether to handle SIGTERM, for `reached_sync_point`. Give it on every
                rank. While the coordinator is open, SIGTERM then does not end the process.

        Raises:
            InvalidArgumentError: An argument or one of the job's variables is wrong.
            AlreadyExistsError: This process, or another with its rank, has already joined.
            UnavailableError: The port is in use, or the service cannot start.
            DeadlineExceededError: Some ranks did not join in time.
        """
        config = resolve_config(world, timeout, link_timeout, tls, preemption_sync)
        for joined in _open:
            other = joined._membership.config
            is_same_job = (other.world, other.endpoint) == (config.world, config.endpoint)
            if is_same_job and (joined._lasts_until_exit or config.endpoint.port):
                return joined._reuse(config)
        _open.append(coordinator := cls(config))
        return coordinator

    @classmethod
    def current(cls) -> "Coordinator | None":
        """Return the open coordinator that this process joined last, or None."""
        return _open[-1] if _open else None

    @property
    def world(self) -> World:
        """The world with which this process joined."""
        return self._membership.config.world

    def put(self, key: Data, value: Data, *, overwrite: bool = False) -> None:
        """Publish a value, of up to nearly 2 GiB, for every rank to read.

        Raises:
            AlreadyExistsError: The key has a value, and `overwrite` is false.
            DeadlineExceededError: The service did not answer within the time-out of `start`.
        """
        name, data = _as_bytes(key, "key"), _as_bytes(value, "value")
        if not self._keys.put(name, data, overwrite=overwrite):
            raise errors.AlreadyExistsError(
                f"The key {key[:200]!r} has a value already.",
                hint="Use another key, or pass overwrite=True.",
            )

    def get(self, key: Data, timeout: float | None = None) -> bytes:
        """Wait until the key has a value, and return it.

        It waits until the time-out even if all other ranks have finished.

        Raises:
            DeadlineExceededError: No rank put the key within `timeout` seconds.
            RankFailedError: A rank failed before the key had a value.
        """
        limit = self._seconds(timeout)
        if (value := self._keys.wait_for(_as_bytes(key, "key"), limit)) is None:
            departed = self._membership.first_departed
            raise errors.DeadlineExceededError(
                f"No rank put the key {key[:200]!r} within {limit:g} s"
                + ("." if departed is None else f", and rank {departed} has left the job."),
                hint="Check the rank that should put it, or allow a longer time-out.",
            )
        return value

    def try_get(self, key: Data) -> bytes | None:
        """Return the key's value, or None if it has none yet.

        Raises:
            RankFailedError: The key has no value, and a rank has failed.
        """
        if (value := self._keys.try_get(_as_bytes(key, "key"))) is None:
            # Otherwise a loop that polls for a dead rank's key would never end.
            self._membership.check()
        return value

    def delete(self, key: Data) -> None:
        """Remove that one key and its value, if it has one. The key can then be put again.

        The service keeps a value until it is deleted, so in a long job delete those of past steps.
        """
        self._keys.delete(_as_bytes(key, "key"))

    def barrier(self, name: Data = "", timeout: float | None = None) -> None:
        """Wait until every rank has called this with the same name, as often as this rank has.

        A name can be used again, and every step may have a new one, because the service forgets a
        barrier once every rank has its result.

        If it times out on one rank, it times out on all, also on a rank that arrives later. But it
        may pass just before the service falls silent, and then time out on a rank whose answer was
        held up. That rank's next use of the name raises `AbortedError`.

        A rank that is interrupted here, as by Ctrl-C, withdraws. The others keep waiting, and its
        next call with that name is the same barrier. If the last rank arrived before the
        withdrawal did, the others have passed, and that call returns at once.

        Raises:
            DeadlineExceededError: The time-out expired, on this rank or on another.
            RankFailedError: A rank failed, or left the job without reaching the barrier.
        """
        self._barriers.wait(_as_bytes(name, "name"), self._seconds(timeout))

    def check(self) -> None:
        """Raise the job's fault, if it has one. It sends nothing, so every step may call it."""
        self._membership.check()

    def reached_sync_point(self, step: int) -> bool:
        """Return whether to save a checkpoint at this step. Call this at every step.

        After a SIGTERM to any rank, it returns True once, at the same step on all ranks. It stores
        nothing in the service.

        Raises:
            FailedPreconditionError: The coordinator was started without `preemption_sync`.
        """
        if not self._preemption:
            raise errors.FailedPreconditionError(
                "Preemption sync is off.", hint="Pass preemption_sync=True to Coordinator.start."
            )
        if not hasattr(step, "__index__"):
            raise errors.InvalidArgumentError(f"The step is {step!r}.", hint="Give an integer.")
        if self._membership.fatal_error:
            self._membership.check()
        return self._preemption.reached(operator.index(step))

    def close(self) -> None:
        """Leave the job, without waiting for the other ranks. Exiting the process does the same.

        If `create_client` joined the job, this process stays in it until it exits.
        """
        self._close(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, failure: BaseException | None, traceback: object) -> None:
        succeeded = isinstance(failure, SystemExit) and failure.code in (None, 0)
        self._close(None if succeeded else failure)

    def _share_client(self) -> tuple[object, str]:
        """Stay open until the process exits, and return jaxlib's client and the address."""
        self._lasts_until_exit = True
        return self._membership.jaxlib.client, str(self._membership.config.endpoint)

    def _check_ranks(self) -> None:
        """Raise only if a rank failed, since a running program may outlive a closed coordinator."""
        problem = self._membership.fault or self._membership.fatal_error
        if isinstance(problem, errors.RankFailedError):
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

    def _reuse(self, config: JoinConfig) -> "Coordinator":
        if not self._lasts_until_exit:
            raise errors.AlreadyExistsError(
                f"This process has already joined the job as rank {self.world.rank}.",
                hint="Use Coordinator.current(), or close that coordinator first.",
            )
        wanted = replace(self._membership.config, timeout=config.timeout)
        if config != wanted:
            raise errors.FailedPreconditionError(
                "create_client has already joined this job, with other settings.",
                hint="Call Coordinator.start before create_client.",
            )
        self._membership.config = wanted
        return self

    def _seconds(self, timeout: float | None) -> float:
        return seconds(timeout, self._membership.config.timeout)

    def __repr__(self) -> str:
        world, endpoint = self.world, self._membership.config.endpoint
        return f"<xlaplug.Coordinator at {endpoint}, rank {world.rank} of {world.size}>"

    def __reduce__(self) -> str:
        raise errors.FailedPreconditionError(
            "A coordinator cannot be pickled or copied.",
            hint="Call Coordinator.start in each process.",
        )


def check_can_join() -> None:
    if not Coordinator.current():
        resolve_config()


def for_client() -> Coordinator:
    """Return the open coordinator, or start one that stays open until the process exits."""
    with _joining_for_client:
        if not (coordinator := Coordinator.current()):
            coordinator = Coordinator.start()
            coordinator._lasts_until_exit = True
        return coordinator


def _as_bytes(data: object, what: str) -> bytes:
    if isinstance(data, str):
        return data.encode(errors="surrogatepass")
    if isinstance(data, bytes | bytearray | memoryview):
        return bytes(data)
    raise errors.InvalidArgumentError(
        f"The {what} is of type {type(data).__name__}.", hint="Give bytes or text."
    )


os.register_at_fork(after_in_child=_open.clear)

"""One folder of the service's key-value store, with binary keys."""

from collections.abc import Callable
from contextlib import suppress
from urllib.parse import quote_from_bytes, unquote_to_bytes

from xlaplug import errors
from xlaplug._distributed.coordinator.config import Deadline
from xlaplug._distributed.coordinator.membership import Membership

# A protocol buffer holds at most 2 GiB.
_SIZE_LIMIT = 2**31 - 2**20


class Keys:
    def __init__(self, membership: Membership, path: str = "xlaplug") -> None:
        self.membership = membership
        self._path = path

    def folder(self, name: bytes) -> "Keys":
        return Keys(self.membership, self._path_of(name))

    def put(self, key: bytes, value: bytes, *, overwrite: bool = False) -> bool:
        """Return False, and keep the old value, if the key already has one."""
        path = self._path_of(key)
        if len(path) + len(value) > _SIZE_LIMIT:
            raise errors.InvalidArgumentError(
                f"The value has {len(value)} bytes, and the limit is nearly 2 GiB.",
                hint="Split it over several keys.",
            )
        with suppress(errors.AlreadyExistsError):
            self.membership.call(lambda c: c.key_value_set_bytes(path, value, overwrite))
            return True
        return False

    def try_get(self, key: bytes) -> bytes | None:
        path = self._path_of(key)
        with suppress(errors.NotFoundError):
            return bytes(self.membership.call(lambda c: c.key_value_try_get_bytes(path)))
        return None

    def wait_for(
        self, key: bytes, timeout: float, give_up: Callable[[], object] = bool
    ) -> bytes | None:
        """Return None at the time-out or once `give_up()` is true, or raise the job's fault."""
        path, membership = self._path_of(key), self.membership

        def should_stop() -> object:
            return membership.fault or give_up()

        if timeout and not should_stop():
            # jaxlib does not cancel a call that times out, so many short calls would pile up.
            with suppress(TimeoutError, errors.DeadlineExceededError):
                awaited = membership.call(
                    lambda c: c.blocking_key_value_get_bytes(path, int(timeout * 1000) + 1),
                    Deadline(timeout),
                    should_stop,
                )
                return bytes(awaited)
        # The value may have been put just before the fault, and not have arrived yet.
        if (value := self.try_get(key)) is None:
            membership.check()
        return value

    def add(self, key: bytes, amount: int) -> int:
        path = self._path_of(key)
        return int(self.membership.call(lambda c: c.key_value_increment(path, amount)))

    def delete(self, key: bytes) -> None:
        """Delete the key, and the folder of that name."""
        self.membership.call(lambda c: c.key_value_delete(self._path_of(key)))

    def items(self) -> dict[bytes, bytes]:
        """Return the entries of a folder that has no subfolders."""
        entries = self.membership.call(lambda c: c.key_value_dir_get_bytes(self._path))
        return {unquote_to_bytes(path.rpartition("/")[2][1:]): value for path, value in entries}

    def _path_of(self, key: bytes) -> str:
        # The service cuts a key at a NUL and merges slashes. The colon allows an empty key.
        return f"{self._path}/:{quote_from_bytes(key, safe='')}"

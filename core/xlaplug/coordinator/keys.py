"""One folder of the service's key-value store, with binary keys."""

from collections.abc import Callable
from contextlib import suppress
from urllib.parse import quote_from_bytes, unquote_to_bytes

from xlaplug import errors
from xlaplug.coordinator.membership import Membership
from xlaplug.coordinator.terms import Deadline

# A protocol buffer holds 2 GiB.
_SIZE_LIMIT = 2**31 - 2**20


class Keys:
    def __init__(self, membership: Membership, path: str = "xlaplug") -> None:
        self.membership = membership
        self._path = path

    def folder(self, name: bytes) -> "Keys":
        return Keys(self.membership, self._path_of(name))

    def put(self, key: bytes, value: bytes, *, overwrite: bool = False) -> bool:
        """False if the key already had a value, which then stays."""
        path = self._path_of(key)
        if len(path) + len(value) > _SIZE_LIMIT:
            raise errors.InvalidArgumentError(
                f"The value has {len(value)} bytes, and the limit is nearly 2 GiB.",
                hint="Split it.",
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
        """None at the time-out or when `give_up` holds. Raises the job's fault if it has one."""
        path, membership = self._path_of(key), self.membership

        def is_hopeless() -> object:
            return membership.fault or give_up()

        if timeout and not is_hopeless():
            # One long call: jaxlib does not cancel one that times out, so slices would pile up.
            with suppress(TimeoutError, errors.DeadlineExceededError):
                awaited = membership.call(
                    lambda c: c.blocking_key_value_get_bytes(path, int(timeout * 1000) + 1),
                    Deadline(timeout),
                    is_hopeless,
                )
                return bytes(awaited)
        # The value may have been put just before the fault, and be on its way.
        if (value := self.try_get(key)) is None:
            membership.check()
        return value

    def add(self, key: bytes, amount: int) -> int:
        path = self._path_of(key)
        return int(self.membership.call(lambda c: c.key_value_increment(path, amount)))

    def delete(self, key: bytes) -> None:
        """The key, and the folder of that name."""
        path = self._path_of(key)
        self.membership.call(lambda c: c.key_value_delete(path))

    def items(self) -> dict[bytes, bytes]:
        """For a folder without folders."""
        entries = self.membership.call(lambda c: c.key_value_dir_get_bytes(self._path))
        return {unquote_to_bytes(path.rpartition("/")[2][1:]): value for path, value in entries}

    def _path_of(self, key: bytes) -> str:
        # The service cuts a key at a NUL and tidies its slashes. The mark keeps an empty one apart.
        return f"{self._path}/:{quote_from_bytes(key, safe='')}"

"""One folder of the service's key-value store, with binary keys."""

import copy
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote_from_bytes

from xlaplug import errors
from xlaplug._distributed.coordinator.config import Deadline
from xlaplug._distributed.coordinator.membership import Membership

# A protocol buffer holds at most 2 GiB.
_SIZE_LIMIT = 2**31 - 2**20


@dataclass(frozen=True)
class Keys:
    """`timeout` is how long the service may take to answer. The default is the coordinator's."""

    membership: Membership
    path: str
    timeout: float | None = None

    def put(self, key: bytes, value: bytes, *, overwrite: bool = False) -> bool:
        """Return False, and keep the old value, if the key already has one."""
        path = self.path_of(key)
        if len(path) + len(value) > _SIZE_LIMIT:
            raise errors.InvalidArgumentError(
                f"The value has {len(value)} bytes, and the limit is nearly 2 GiB.",
                hint="Split it over several keys.",
            )
        with suppress(errors.AlreadyExistsError):
            self.call(lambda c: c.key_value_set_bytes(path, value, overwrite), is_write=True)
            return True
        return False

    def try_get(self, key: bytes) -> bytes | None:
        with suppress(errors.NotFoundError):
            return bytes(self.call(lambda c: c.key_value_try_get_bytes(self.path_of(key))))
        return None

    def wait_for(self, key: bytes, timeout: float) -> bytes | None:
        """Return None at the time-out, or raise the job's fault."""
        path, membership = self.path_of(key), self.membership
        if timeout and not membership.fault:
            # jaxlib does not cancel a call that times out, so many short calls would pile up.
            call = membership.jaxlib.start_call(
                lambda c: c.blocking_key_value_get_bytes(path, int(timeout * 1000) + 1)
            )
            membership.wait(lambda: call.is_done or membership.fault, Deadline(timeout))
            if call.result is not None:
                return bytes(call.result)
            if call.error and not isinstance(call.error, errors.DeadlineExceededError):
                raise copy.copy(membership.fatal_error or call.error)
        # The value may be there, and only not have arrived before the time-out or the fault.
        if (value := replace(self, timeout=0).try_get(key)) is None:
            membership.check()
        return value

    def delete(self, key: bytes) -> None:
        self.call(lambda c: c.key_value_delete(self.path_of(key)), is_write=True)

    def call(self, function: Callable[[Any], object], *, is_write: bool = False) -> Any:
        """Return `function(client)`, which must not wait for another rank."""
        membership = self.membership
        call = membership.jaxlib.start_call(function, is_write=is_write)
        deadline = Deadline(membership.config.timeout if self.timeout is None else self.timeout)
        if not membership.wait_for_server(lambda: call.is_done, deadline):
            raise membership.no_answer_error()
        if call.error:
            raise copy.copy(membership.fatal_error or call.error)
        return call.result

    def path_of(self, key: bytes) -> str:
        # The service cuts a key at a NUL and merges slashes. The colon allows an empty key.
        return f"{self.path}/:{quote_from_bytes(key, safe='')}"

"""Waits for programs with collectives, where one failed or slow device blocks the others."""

import itertools
import math
import re
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from numbers import Real
from typing import TypeAlias

from xlaplug._base.numbers import check_int
from xlaplug._discovery.base import DevicePlugin
from xlaplug._discovery.choice import Choice
from xlaplug._native import Buffer, Client
from xlaplug.errors import DeadlineExceededError, Error, InvalidArgumentError

PerDevice: TypeAlias = tuple[tuple[Buffer, ...], ...]

COLLECTIVE = re.compile(r"\b(all-(reduce|gather|to-all)|reduce-scatter|collective-\w+)(-start)?\(")
ERROR_POLL_SECONDS = 0.5


def wait_for_all(
    buffers: Sequence[Buffer], timeout: float | None = None, check: Callable[[], None] | None = None
) -> None:
    """Wait for all buffers, and raise the error of any buffer as soon as it fails.

    Waiting in order is not enough, because an earlier device may wait forever for the failed one.
    `check` is called during a long wait, and raises an error if another process has failed.
    """
    if timeout is not None and not (isinstance(timeout, Real) and timeout >= 0):
        raise InvalidArgumentError(
            f"timeout is {timeout!r}.", hint="Give a non-negative number of seconds, or None."
        )
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    for buffer in buffers:
        while not _is_ready_within(buffer, min(deadline - time.monotonic(), ERROR_POLL_SECONDS)):
            for other in filter(Buffer.is_ready, buffers):
                other.block_until_ready()
            if check:
                check()
            if time.monotonic() >= deadline:
                raise DeadlineExceededError(
                    f"Device {buffer.device.id} was not ready within {timeout:g} s.",
                    hint="The work continues. Wait again, or give a longer timeout.",
                )


def _is_ready_within(buffer: Buffer, seconds: float) -> bool:
    try:
        buffer.block_until_ready(max(seconds, 0))
    except DeadlineExceededError:
        if not buffer.is_ready():
            return False
        buffer.block_until_ready()
    return True


class CollectiveLimiter:
    """Applies `DevicePlugin.collective_limits` to one client's programs with collectives."""

    def __init__(self, choice: Choice, client: Client) -> None:
        self._choice = choice
        self._client = client
        self._launches = itertools.count(1)
        self._launching = threading.Lock()

    @cached_property
    def limit(self) -> int | None:
        """Ask every class, because a renamed or wrapped library matches no class by its name."""
        try:
            platform = self._client.platform_name()
        except Error:
            return None
        found = (x.outcome for group in self._choice.catalog.values() for x in group)
        for plugin in itertools.chain(reversed(self._choice.hook_sources), found):
            if isinstance(plugin, DevicePlugin) and platform in plugin.collective_limits:
                subject = f"{type(plugin).__name__}.collective_limits"
                return check_int(subject, plugin.collective_limits[platform], 1)
        return None

    def run(self, call: Callable[..., PerDevice], arguments: Sequence[object]) -> PerDevice:
        # A device whose argument failed would skip the program, and the others would wait forever.
        columns = (column for column in arguments if isinstance(column, list | tuple))
        buffers = (x for column in columns for x in column if type(x) is Buffer)
        wait_for_all([buffer for buffer in buffers if not buffer.is_deleted()])
        # Without the lock, other threads would fill the queue while this one waits.
        with self._launching:
            results = call(*arguments)
            if self.limit and next(self._launches) % self.limit == 0 and results:
                with suppress(Error):  # The caller gets the error when it waits for the result.
                    wait_for_all(results[0])
        return results

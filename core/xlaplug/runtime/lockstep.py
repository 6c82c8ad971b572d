"""Devices that wait for each other, where one that fails or lags would strand the rest."""

import itertools
import math
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from numbers import Real
from typing import TypeAlias

from xlaplug._native import Buffer
from xlaplug.errors import DeadlineExceededError, Error, InvalidArgumentError

PerDevice: TypeAlias = tuple[tuple[Buffer, ...], ...]

COLLECTIVE = re.compile(r"\b(all-(reduce|gather|to-all)|reduce-scatter|collective-\w+)(-start)?\(")
_LOOK_AROUND_SECONDS = 0.5
# XLA's CPU client deadlocks with some 32 programs that communicate in flight.
_MOST_IN_FLIGHT = 16
_launches = itertools.count(1)


def wait_for_all(buffers: Sequence[Buffer], timeout: float | None = None) -> None:
    """Raises any one's error, since those before it may be waiting for it for ever."""
    if timeout is not None and not (isinstance(timeout, Real) and timeout >= 0):
        raise InvalidArgumentError(f"timeout is {timeout!r}.", hint="Give seconds from 0, or None.")
    end = time.monotonic() + (math.inf if timeout is None else timeout)
    for buffer in buffers:
        while not _ends_within(buffer, min(end - time.monotonic(), _LOOK_AROUND_SECONDS)):
            for other in filter(Buffer.is_ready, buffers):
                other.block_until_ready()
            if time.monotonic() >= end:
                raise DeadlineExceededError(
                    f"Device {buffer.device.id} was not ready within {timeout:g} s.",
                    hint="The work continues. Wait again, or give a longer timeout.",
                )


def _ends_within(buffer: Buffer, seconds: float) -> bool:
    try:
        buffer.block_until_ready(max(seconds, 0))
    except DeadlineExceededError:
        if not buffer.is_ready():
            return False
        buffer.block_until_ready()
    return True


def run_on_host(run: Callable[..., PerDevice], arguments: Sequence[Sequence[object]]) -> PerDevice:
    """A program that communicates. A device whose argument failed would skip it, and never come."""
    columns = (column for column in arguments if isinstance(column, list | tuple))
    buffers = (x for column in columns for x in column if type(x) is Buffer)
    wait_for_all([buffer for buffer in buffers if not buffer.is_deleted()])
    results = run(*arguments)
    if next(_launches) % _MOST_IN_FLIGHT == 0 and results:
        with suppress(Error):  # which is for whoever awaits the result
            wait_for_all(results[0])
    return results

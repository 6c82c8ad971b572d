"""Implements `await buffer` for asyncio, with one file descriptor per loop and no thread."""

import asyncio
import itertools
from collections.abc import Generator
from typing import Any
from weakref import WeakKeyDictionary

from xlaplug import _native
from xlaplug._native import Buffer
from xlaplug.errors import FailedPreconditionError

_POLL_SECONDS = 0.001


class _Waiters:
    """The pending awaits of one event loop, which watches the descriptor only while any exist."""

    def __init__(self) -> None:
        self._ready_queue = _native.ReadyQueue()
        self._tickets = itertools.count()
        self._pending: dict[int, asyncio.Future[None]] = {}

    async def wait_for(self, buffer: Buffer, loop: asyncio.AbstractEventLoop) -> None:
        ticket = next(self._tickets)
        if not self._ready_queue.push_when_ready(buffer, ticket):
            while not buffer.is_ready():
                await asyncio.sleep(_POLL_SECONDS)
            return
        if not self._pending:
            loop.add_reader(self._ready_queue.fileno(), self._wake_ready)
        self._pending[ticket] = loop.create_future()
        try:
            await self._pending[ticket]
        finally:
            del self._pending[ticket]
            if not self._pending:
                loop.remove_reader(self._ready_queue.fileno())

    def _wake_ready(self) -> None:
        for future in map(self._pending.get, self._ready_queue.take_ready()):
            if future and not future.done():
                future.set_result(None)


_waiters: WeakKeyDictionary[asyncio.AbstractEventLoop, _Waiters] = WeakKeyDictionary()


def until_ready(buffer: Buffer) -> Generator[Any, None, Buffer]:
    """Implement `Buffer.__await__`."""
    if not buffer.is_ready():
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            raise FailedPreconditionError(
                "A buffer can be awaited only under asyncio.",
                hint="Call block_until_ready in a thread.",
            ) from None
        if loop not in _waiters:
            _waiters[loop] = _Waiters()
        yield from _waiters[loop].wait_for(buffer, loop).__await__()
    return buffer.block_until_ready()

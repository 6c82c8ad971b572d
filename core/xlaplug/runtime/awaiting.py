"""`await buffer`, on asyncio. One descriptor serves all that a loop waits for, and no thread."""

import asyncio
import itertools
from collections.abc import Generator
from typing import Any
from weakref import WeakKeyDictionary

from xlaplug import _native
from xlaplug._native import Buffer
from xlaplug.errors import FailedPreconditionError

_POLLING_INTERVAL = 0.001


class _Waits:
    """One loop's. It listens only while something is awaited."""

    def __init__(self) -> None:
        self._bell = _native.Doorbell()
        self._tickets = itertools.count()
        self._pending: dict[int, asyncio.Future[None]] = {}

    async def wait_for(self, buffer: Buffer, loop: asyncio.AbstractEventLoop) -> None:
        ticket = next(self._tickets)
        if not self._bell.ring_when_ready(buffer, ticket):
            while not buffer.is_ready():
                await asyncio.sleep(_POLLING_INTERVAL)
            return
        if not self._pending:
            loop.add_reader(self._bell.fileno(), self._answer)
        self._pending[ticket] = loop.create_future()
        try:
            await self._pending[ticket]
        finally:
            del self._pending[ticket]
            if not self._pending:
                loop.remove_reader(self._bell.fileno())

    def _answer(self) -> None:
        for future in map(self._pending.get, self._bell.answer()):
            if future and not future.done():
                future.set_result(None)


_waits: WeakKeyDictionary[asyncio.AbstractEventLoop, _Waits] = WeakKeyDictionary()


def until_ready(buffer: Buffer) -> Generator[Any, None, Buffer]:
    """`Buffer.__await__`."""
    if not buffer.is_ready():
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            raise FailedPreconditionError(
                "A buffer can be awaited only under asyncio.",
                hint="Call block_until_ready in a thread.",
            ) from None
        if loop not in _waits:
            _waits[loop] = _Waits()
        yield from _waits[loop].wait_for(buffer, loop).__await__()
    return buffer.block_until_ready()

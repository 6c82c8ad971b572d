"""Forwards the ranks' output line by line, with the rank as a prefix."""

import os
import re
import select
import selectors
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO

# A prompt or a progress bar has no newline, so an unfinished line is shown after this long.
_MAX_DELAY = 0.5
_LINE_LIMIT = 1 << 20
_PIECE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


@dataclass(eq=False)
class _Stream:
    prefix: bytes
    target: int
    pending: bytes = b""
    since: float = 0


class Output:
    """Runs on its own thread, so that a stalled reader cannot delay stopping the ranks."""

    def __init__(self, on_failure: Callable[[OSError], None]) -> None:
        self._on_failure = on_failure
        self._selector = selectors.DefaultSelector()
        self._streams: list[_Stream] = []
        self._mid_line: _Stream | None = None
        self.ranks_have_ended = False
        self.thread = threading.Thread(target=self._run, daemon=True)

    def add(self, pipe: IO[bytes], rank: int, target: int) -> None:
        self._streams.append(stream := _Stream(b"[rank %d] " % rank, target))
        self._selector.register(pipe, selectors.EVENT_READ, stream)

    def _run(self) -> None:
        while self._selector.get_map():
            is_last = self.ranks_have_ended
            if not (ready := self._selector.select(0.1)) and is_last:
                break
            for key, _ in ready:
                if data := os.read(key.fd, 1 << 16):
                    self._receive(key.data, data)
                else:
                    self._selector.unregister(key.fileobj)
            self._show_unfinished_lines()
        for stream in self._streams:
            self._show(stream, len(stream.pending))
        self._end_line()

    def _show_unfinished_lines(self) -> None:
        now = time.monotonic()
        for stream in (x for x in self._streams if x.pending and now - x.since > _MAX_DELAY):
            # If our own reader caused the delay, the rest of the line may already be in the pipe.
            if all(key.data is not stream for key, _ in self._selector.select(0)):
                self._show(stream, len(stream.pending))

    def _receive(self, stream: _Stream, data: bytes) -> None:
        if not stream.pending or b"\n" in data:
            stream.since = time.monotonic()
        stream.pending += data
        is_too_long = len(stream.pending) > _LINE_LIMIT
        self._show(stream, len(stream.pending) if is_too_long else stream.pending.rfind(b"\n") + 1)

    def _show(self, stream: _Stream, count: int) -> None:
        text, stream.pending = stream.pending[:count], stream.pending[count:]
        if not text:
            return
        continues = self._mid_line is stream
        if not continues:
            self._end_line()
        pieces = []
        for piece in _PIECE.findall(text):
            pieces.append(piece if continues or piece == b"\r" else stream.prefix + piece)
            continues = False
        self._write(stream.target, b"".join(pieces))
        self._mid_line = None if text.endswith((b"\n", b"\r")) else stream

    def _end_line(self) -> None:
        if self._mid_line:
            self._write(self._mid_line.target, b"\n")
            self._mid_line = None

    def _write(self, target: int, data: bytes) -> None:
        while data:
            try:
                data = data[os.write(target, data) :]
            except BlockingIOError:
                select.select([], [target], [])
            except OSError as failure:
                self._on_failure(failure)
                return

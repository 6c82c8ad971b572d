"""Chooses the trace's file and writes it, so that the ranks of a job keep each other's traces."""

import fcntl
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from xlaplug import errors
from xlaplug._base import files
from xlaplug._commands.trace.chrome import trace_text
from xlaplug._commands.trace.records import Process
from xlaplug._discovery.hooks import absolute_path
from xlaplug._distributed.world import World

DEFAULT_NAME = "xlaplug-trace.json"


class TraceFile:
    """It fails before the command runs if it cannot be written, because the run may be long."""

    def __init__(self, name: str) -> None:
        self._rank = _rank_in_job()
        self.path = absolute_path(name)
        self.copies: list[Path] = []
        if name == DEFAULT_NAME and self._rank is not None:
            # A script that reads the default name must find it in a job too.
            self.copies, self.path = [self.path], self._path_with_rank()
        for path in (self.path, *self.copies):
            _check_writable(path)
        self._stamp = _stamp(self.path)

    def write(self, processes: Sequence[Process], start: int, end: int) -> str | None:
        """Write the trace, and return a description of the failure if that fails."""
        libraries = (x["library"] for process in processes for x in process.notes_with("library"))
        try:
            with self._avoiding_other_ranks():
                files.check_not_an_input(self.path, "the library of a plugin", libraries)
                with files.replacing() as replacement, ExitStack() as stack:
                    paths = (self.path, *self.copies)
                    opened = [stack.enter_context(replacement.open(path)) for path in paths]
                    for piece in trace_text(processes, start, end):
                        for file in opened:
                            file.write(piece.encode())
        except errors.InvalidArgumentError as error:
            return str(error)
        except OSError as failure:
            hint = files.write_hint(failure, "choose another --output")
            return f"Cannot write {self.path}: {failure.strerror or failure}. {hint}"
        return None

    @contextmanager
    def _avoiding_other_ranks(self) -> Iterator[None]:
        """A name that the user chose may be this rank's alone, so it stays unless it is taken."""
        with ExitStack() as stack:
            if self._rank is not None and not (self.copies or files.is_stream(self.path)):
                with suppress(OSError):
                    folder = os.open(self.path.parent, os.O_RDONLY)
                    stack.callback(os.close, folder)
                    fcntl.flock(folder, fcntl.LOCK_EX)
                if _stamp(self.path) != self._stamp:
                    self.path = self._path_with_rank()
            yield

    def _path_with_rank(self) -> Path:
        return self.path.with_stem(f"{self.path.stem}-rank{self._rank}")


def _rank_in_job() -> int | None:
    # The command may not care about stray rank variables.
    with suppress(errors.Error):
        if (world := World._read_env()).size > 1:
            return world.rank
    return None


def _stamp(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        found = path.stat()
        return found.st_ino, found.st_mtime_ns
    return None


def _check_writable(target: Path) -> None:
    files.check_descriptor(target)
    folder = os.path.dirname(os.path.realpath(target))
    can_create = files.is_stream(target) or (os.path.isdir(folder) and os.access(folder, os.W_OK))
    is_protected = os.path.exists(target) and not os.access(target, os.W_OK)
    if os.path.isdir(target) or is_protected or not can_create:
        raise errors.FailedPreconditionError(
            f"Cannot write the trace to {target}.",
            hint="Name a file in a writable folder with --output.",
        )

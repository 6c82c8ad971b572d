"""Reads the files that a user names, and writes files atomically."""

import errno
import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from xlaplug._base.text import short_repr
from xlaplug.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    ResourceExhaustedError,
)

MAX_PIPED_BYTES = 2 << 30

_CHUNK = 1 << 20
_MAX_PATH = 4096
_RIGHT_FILE = "Check that it is the right file."
_MAX_LINKS = 40
_DESCRIPTOR = re.compile(r"(/dev|/proc/\d+)(?:/task/\d+)?/fd/(\d{1,9})")


def checked_path(name: str | os.PathLike[str]) -> Path:
    """Expand `~`, and refuse anything that cannot be the name of a file."""
    text = os.fspath(name) if isinstance(name, os.PathLike) else name
    with suppress(UnicodeError):
        if isinstance(text, str) and "\0" not in text and len(os.fsencode(text)) <= _MAX_PATH:
            return Path(os.path.expanduser(text))
    raise InvalidArgumentError(
        f"{short_repr(text)} is not a valid path.", hint="Give the name of a file."
    )


def as_stored(path: Path) -> Path:
    """Find the Unicode form that is on disk: macOS stores names as NFD, and people type NFC."""
    if str(path).isascii() or os.path.lexists(path):
        return path

    import unicodedata

    found = Path()
    for part in path.parts:
        spellings = (part, *(unicodedata.normalize(form, part) for form in ("NFC", "NFD")))
        stored = next((x for x in spellings if os.path.lexists(found / x)), None)
        if stored is None:
            return path
        found /= stored
    return found


def read_bytes(name: str | os.PathLike[str], kind: str = "", limit: int | None = None) -> bytes:
    """`kind` describes the file in errors. Without `limit`, only a pipe has a size limit."""
    path = as_stored(checked_path(name))
    subject = f"{kind} {path}".lstrip()
    try:
        with path.open("rb") as file:
            mode = os.fstat(file.fileno()).st_mode
            if limit is None and stat.S_ISREG(mode):
                return file.read()
            if (stat.S_ISCHR(mode) or stat.S_ISBLK(mode)) and not file.isatty() and file.peek(1):
                raise InvalidArgumentError(
                    f"Cannot read {subject}: it is a device.", hint="Name a file."
                )
            data = bytearray()
            while chunk := file.read1(_CHUNK):
                data += chunk
                if len(data) > (most := limit or MAX_PIPED_BYTES):
                    raise InvalidArgumentError(
                        f"Cannot read {subject}: it has more than {most:,} bytes.",
                        hint=_RIGHT_FILE if limit else "Save it as a file instead of a pipe.",
                    )
            return bytes(data)
    except OSError as failure:
        raise NotFoundError(
            f"Cannot read {subject}: {failure.strerror}.", hint="Check the path."
        ) from None
    except MemoryError:
        raise ResourceExhaustedError(
            f"Cannot read {subject}: it does not fit in memory.", hint=_RIGHT_FILE
        ) from None


def is_stream(path: Path) -> bool:
    """Whether this is a device, a pipe or a descriptor, which must never be replaced."""
    special = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    return special or bool(_descriptor_behind(path))


def own_descriptor(path: Path) -> int | None:
    """Return the descriptor of this process that a name such as /dev/stdout stands for."""
    match = _descriptor_behind(path)
    return int(match[2]) if match and match[1] in ("/dev", os.path.realpath("/proc/self")) else None


def _descriptor_behind(path: Path) -> re.Match[str] | None:
    """Follow one link at a time, because `realpath` goes past a descriptor to its file."""
    with suppress(OSError):
        for _ in range(_MAX_LINKS):
            path = Path(os.path.realpath(path.parent), path.name)
            if match := _DESCRIPTOR.fullmatch(str(path)):
                return match
            path = path.parent / path.readlink()
    return None


def check_descriptor(path: Path) -> None:
    """Refuse a descriptor that is closed, as one of our own files may take its number later."""
    try:
        if (descriptor := own_descriptor(path)) is not None:
            os.write(descriptor, b"")
    except OSError as failure:
        raise FailedPreconditionError(
            f"Cannot write {path}: {failure.strerror}.",
            hint=write_hint(failure, "name a file or a descriptor that is open for writing"),
        ) from None


def check_binary_output(name: str | Path) -> None:
    """Refuse a stream that also gets a command's messages, or that its caller did not open."""
    path = checked_path(name)
    if not is_stream(path) or os.path.isdir(path):
        return
    check_descriptor(path)
    hint = "Name a file, a named pipe or a shell's >(command) with --output."
    descriptor = own_descriptor(path)
    if descriptor in (1, 2) or any(_is_open_as(path, standard) for standard in (1, 2)):
        raise InvalidArgumentError(
            f"Cannot write binary data to {name}, because this command prints there.", hint=hint
        )
    if descriptor is not None and not os.get_inheritable(descriptor):
        raise InvalidArgumentError(f"{name} was not passed to this command.", hint=hint)


def _is_open_as(path: Path, descriptor: int) -> bool:
    with suppress(OSError):
        return os.path.samestat(path.stat(), os.fstat(descriptor)) and not path.samefile(os.devnull)
    return False


def has_content(path: Path) -> bool:
    """Whether writing this file would replace something."""
    return not is_stream(path) and os.path.isfile(path) and os.path.getsize(path) > 0


def check_not_an_input(
    output: str | Path, what: str, inputs: Iterable[str | Path | None], flag: str = "--output"
) -> None:
    """Refuse to replace a file that the command reads, under any name. `what` describes it."""
    target = checked_path(output)
    if not has_content(target):
        return
    paths = (as_stored(Path(os.path.expanduser(name))) for name in inputs if name)
    if os.path.realpath(target) in map(os.path.realpath, paths):
        raise InvalidArgumentError(f"{output} is {what}.", hint=f"Choose another {flag}.")


class Replacement:
    """Temporary files beside their targets, which `replacing` renames when all are complete."""

    def __init__(self) -> None:
        self.moves: list[tuple[Path, Path]] = []

    @contextmanager
    def open(self, path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
        """Links are followed, and an existing file keeps its owner and permissions."""
        if is_stream(path) or os.path.isdir(path):
            # /dev/stdout may be a log that the shell has opened, which "wb" would empty. Opened
            # anew, it would have its own position, and what is printed next would overwrite this.
            descriptor = own_descriptor(path) if path.is_file() or path.is_socket() else None
            with open(path if descriptor is None else os.dup(descriptor), "ab") as stream:
                yield stream
            return
        target = Path(os.path.realpath(path))
        partial = _temporary_name(target)
        self.moves.append((partial, target))
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            # This also fails for a name that is too long, before any file is replaced.
            with suppress(FileNotFoundError):
                existing = target.stat()
                with suppress(OSError):
                    os.fchmod(file.fileno(), existing.st_mode & 0o777)
                    os.fchown(file.fileno(), existing.st_uid, existing.st_gid)
            yield file
            file.flush()
            # NFS reports a full disk only now.
            os.fsync(file.fileno())

    def _rename_all(self) -> None:
        """If one file cannot be renamed, put back those that were already replaced."""
        with ExitStack() as backups, ExitStack() as on_failure:
            for partial, target in self.moves:
                if partial != self.moves[-1][0]:
                    backup = _temporary_name(target)
                    backups.callback(backup.unlink, missing_ok=True)
                    if not target.exists():
                        on_failure.callback(target.unlink, missing_ok=True)
                    # Some file systems have no hard links.
                    with suppress(OSError):
                        backup.hardlink_to(target)
                        on_failure.callback(backup.replace, target)
                partial.replace(target)
            on_failure.pop_all()


def _temporary_name(beside: Path) -> Path:
    return beside.with_name(f".{os.urandom(8).hex()}.partial")


@contextmanager
def replacing(new_folders: Sequence[Path] = ()) -> Iterator[Replacement]:
    """Change no file until all new ones are complete, and leave nothing behind on a failure."""
    replacement = Replacement()
    absent = {x for folder in new_folders for x in (folder, *folder.parents)}
    absent = {folder for folder in absent if not os.path.lexists(folder)}
    try:
        for folder in new_folders:
            folder.mkdir(parents=True, exist_ok=True)
        yield replacement
        replacement._rename_all()
    except BaseException:
        for partial, _ in replacement.moves:
            with suppress(OSError):
                partial.unlink()
        for folder in sorted(absent, reverse=True):
            with suppress(OSError):
                folder.rmdir()
        raise


def write_hint(failure: OSError, otherwise: str) -> str:
    """Return the next step after a failed write. `otherwise` says how to choose another place."""
    remedy = {
        errno.ENOSPC: "Free some space",
        errno.EDQUOT: "Free some of your quota",
        errno.EBUSY: "If the file is mounted into a container, mount its folder instead",
        errno.EFBIG: "Raise `ulimit -f`",
    }.get(failure.errno or 0)
    return f"{remedy}, or {otherwise}." if remedy else f"{otherwise[0].upper()}{otherwise[1:]}."

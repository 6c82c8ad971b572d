"""A recording's folder: its manifest, and the files in which processes leave notes."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from xlaplug import errors
from xlaplug._base.files import checked_path
from xlaplug._base.text import parse_json

MANIFEST, USAGE, DATA = "recording.json", "usage", "data"
FORMAT, VERSION = "xlaplug recording", 1
# csrc/layer/capture/state.cc and the start-up hook for JAX also read the first of these.
FOLDER_VARIABLE = "_XLAPLUG_RECORD_FOLDER"
SKIP_CALLBACKS_VARIABLE = "_XLAPLUG_RECORD_SKIPS_CALLBACKS"
NOTES = {
    "jax-cpu": "JAX's built-in CPU backend is not a plugin, so the jaxlib plugin ran in its place. "
    "It has no DLPack, tokens or host memory kinds.",
    "prints-skipped": "jax.debug.print was left out of the compiled programs.",
    "callbacks-skipped": "jax.debug.callback was left out of the compiled programs.",
}
_MAX_SMALL_BYTES = 1 << 20
RECORD_AGAIN = "Copy the recording again, or make a new one with `xlaplug trace --record`."


class Manifest(NamedTuple):
    size_limit: int
    first_call: int
    last_call: int | None
    # These two matter if each rank of a job ran `trace` itself.
    ranks: int
    job: str


def is_recording(path: str | os.PathLike[str]) -> bool:
    """Whether the path is a recording's folder. It may still be damaged, or too new to read."""
    return os.path.isfile(checked_path(path) / MANIFEST)


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    try:
        if not path.is_file():
            problem = f"has no {MANIFEST}" if folder.exists() else "does not exist"
            raise errors.NotFoundError(
                f"{folder} {problem}, so it is not a recording.",
                hint="Name the folder that `xlaplug trace --record` wrote.",
            )
        fields = parse_json(read_small(path).decode())
    except OSError as failure:
        raise unreadable(path, failure) from None
    except ValueError:
        fields = None
    if isinstance(fields, dict) and fields.get("format") == FORMAT:
        version = fields.get("version")
        if type(version) is int and version > VERSION:
            raise errors.FailedPreconditionError(
                f"{folder} is a recording of format {version}, and this xlaplug reads format "
                f"{VERSION}.",
                hint="Upgrade xlaplug.",
                requirement="xlaplug",
            )
        kinds = Manifest.__annotations__
        if version == VERSION and all(isinstance(fields.get(x), kinds[x]) for x in kinds):
            return Manifest(*map(fields.get, kinds))  # type: ignore[arg-type]
    raise errors.DataLossError(f"{path} is damaged.", hint=RECORD_AGAIN)


def read_small(path: Path) -> bytes:
    """Return nothing for a file that is far too large to be the manifest or the usage."""
    return path.read_bytes() if path.stat().st_size <= _MAX_SMALL_BYTES else b""


def unreadable(path: Path, failure: OSError) -> errors.Error:
    summary = f"Cannot read {path}: {failure.strerror or failure}."
    if isinstance(failure, PermissionError):
        hint = "A recording is private to the user who made it. Ask them for a copy."
        return errors.PermissionDeniedError(summary, hint=hint)
    return errors.DataLossError(summary, hint=RECORD_AGAIN)


def leave_note(name: str) -> None:
    """Note one of `NOTES` in the recording that is being made of this process."""
    with suppress(OSError):
        Path(os.environ[FOLDER_VARIABLE], f"note-{name}").touch(0o600)


def read_notes(folder: Path) -> list[str]:
    return [text for name, text in NOTES.items() if os.path.exists(folder / f"note-{name}")]


def rank_file(folder: Path, rank: int) -> Path:
    return folder / f"rank-{rank}"

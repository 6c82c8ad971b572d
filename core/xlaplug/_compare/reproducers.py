"""Writes and reads the folder with which a fault can be shown again."""

import json
import os
import re
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple

from xlaplug._base import files, text
from xlaplug._compare.results import Array, Culprit
from xlaplug._programs import npy_files
from xlaplug._programs.compile_options import Flags, read_flags
from xlaplug._recording.flags import touches_files
from xlaplug.errors import FailedPreconditionError, InvalidArgumentError

_PROGRAM, _MANIFEST, _FORMAT = "program.mlir", "reproducer.json", 1
_MAX_MANIFEST_BYTES = 16 << 20


class Reproducer(NamedTuple):
    """`flags` are for both plugins, and `plugin_flags` only for the one that is tested."""

    program: str
    inputs: list[str]
    flags: Flags
    plugin_flags: Flags


def write_new(parent: Path, culprit: Culprit, plugin_flags: Flags) -> Path:
    """Write into a new folder in `parent`, so that nothing from an earlier run is lost."""
    name = re.sub(r"\W", "_", culprit.operation.rpartition(".")[2], flags=re.ASCII)[:60]
    folders = (parent / f"{name}-{number}" for number in count(1))
    folder = next(x for x in folders if not os.path.lexists(x))
    write(folder, culprit, plugin_flags)
    return folder


def write(folder: Path, culprit: Culprit, plugin_flags: Flags | None = None) -> None:
    shown = culprit.repeats or culprit
    inputs, expected = _numbered("input", shown.inputs), _numbered("expected", shown.expected)
    manifest = {
        "format": _FORMAT,
        **{x: getattr(shown, x) for x in ("operation", "kind", "message", "location")},
        "inputs": list(inputs),
        "expected": list(expected),
        "flags": dict(shown.flags),
        "plugin_flags": dict(plugin_flags or {}),
    }
    texts = {_PROGRAM: shown.text, _MANIFEST: json.dumps(manifest, indent=2) + "\n"}
    try:
        # The arrays may come from a recording, which is private too.
        with files.replacing([folder]) as replacement:
            for name, array in (inputs | expected).items():
                with replacement.open(folder / name, 0o600) as file:
                    npy_files.save(file, array)
            for name, content in texts.items():
                with replacement.open(folder / name, 0o600) as file:
                    file.write(content.encode())
    except OSError as failure:
        raise FailedPreconditionError(
            f"Cannot write the reproducer {folder}: {failure.strerror or failure}.",
            hint=files.write_hint(failure, "choose another place with --output"),
        ) from None


def is_reproducer(path: str | os.PathLike[str]) -> bool:
    return os.path.isfile(files.checked_path(path) / _MANIFEST)


def read(path: str | os.PathLike[str]) -> Reproducer:
    folder = files.checked_path(path)
    saved = text.decode(files.read_bytes(folder / _MANIFEST, limit=_MAX_MANIFEST_BYTES))
    try:
        manifest = text.parse_json(saved)
        version = int(manifest["format"])
        if version <= _FORMAT:
            inputs = [os.fspath(folder / Path(name).name) for name in manifest["inputs"]]
            flags = (_without_paths(read_flags(manifest[x])) for x in ("flags", "plugin_flags"))
            return Reproducer(os.fspath(folder / _PROGRAM), inputs, *flags)
    except (ValueError, KeyError, TypeError, OverflowError):
        raise InvalidArgumentError(
            f"{folder / _MANIFEST} is damaged.",
            hint=f"Name {_PROGRAM} and the input files in that folder instead.",
        ) from None
    raise FailedPreconditionError(
        f"{folder} is a reproducer of format {version}, and this xlaplug reads {_FORMAT}.",
        hint="Upgrade xlaplug.",
    )


def _without_paths(flags: Flags) -> Flags:
    """A reproducer comes from someone else, and must not make a compiler write files."""
    return {name: value for name, value in flags.items() if not touches_files(name, value)}


def _numbered(stem: str, arrays: Sequence[Array]) -> dict[str, Array]:
    digits = len(str(max(len(arrays) - 1, 0)))
    return {f"{stem}_{index:0{digits}}.npy": array for index, array in enumerate(arrays)}

"""Plugins that environment variables name."""

from collections.abc import Iterator
from functools import partial

from xlaplug._base.text import setting, short_repr, unquote
from xlaplug._discovery.bare import BareLibrary, plugin_at
from xlaplug._discovery.candidate import Candidate
from xlaplug._discovery.hooks import absolute_path
from xlaplug._discovery.origin import Origin, OriginKind
from xlaplug.errors import InvalidArgumentError

NAMES_AND_PATHS = "PJRT_NAMES_AND_LIBRARY_PATHS"
LIBRARY_PATH = "PJRT_LIBRARY_PATH"


def named_libraries() -> Iterator[Candidate]:
    origin = Origin(OriginKind.VARIABLE, NAMES_AND_PATHS)
    for entry in filter(str.strip, (setting(NAMES_AND_PATHS) or "").split(",")):
        name, _, path = (unquote(part) for part in unquote(entry).partition(":"))
        make = partial(_read_entry, entry, name, path)
        yield Candidate(name.lower() or entry.strip(), origin, make)


def single_library() -> Iterator[Candidate]:
    if path := setting(LIBRARY_PATH):
        origin = Origin(OriginKind.VARIABLE, LIBRARY_PATH)
        # PyTorch/XLA calls it PJRT_DEVICE=LIBRARY.
        yield Candidate("library", origin, partial(plugin_at, absolute_path(path)))


def _read_entry(entry: str, name: str, path: str) -> BareLibrary:
    if not (name and path):
        raise InvalidArgumentError(
            f"{short_repr(entry.strip())} does not have the form name:path.",
            hint=f"Write {NAMES_AND_PATHS}=name:path,name:path.",
        )
    return plugin_at(absolute_path(path))

"""Finds the installed packages, and reads their entry points.

Importing `importlib.metadata` takes longer than loading the CPU plugin, so it is left to find only
the packages that are not in plain folders.
"""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import reduce
from importlib import import_module
from importlib.machinery import PathFinder
from typing import NamedTuple, Protocol


class Package(Protocol):
    """The part of `importlib.metadata.Distribution` that discovery uses."""

    def read_text(self, filename: str, /) -> str | None: ...
    def locate_file(self, path: str, /) -> object: ...


class _InFolder:
    def __init__(self, metadata_folder: str) -> None:
        self._path = metadata_folder

    def read_text(self, filename: str) -> str | None:
        with (
            suppress(FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError),
            open(os.path.join(self._path, filename), encoding="utf-8") as file,
        ):
            return file.read()
        return None

    def locate_file(self, path: str) -> str:
        return os.path.join(os.path.dirname(self._path), path)


class EntryPoint(NamedTuple):
    group: str
    name: str
    value: str
    package: Package

    def load(self) -> object:
        """The value has the form `module:object.attribute [extras]`, with optional later parts."""
        module, _, attributes = self.value.partition("[")[0].partition(":")
        names = filter(None, attributes.strip().split("."))
        return reduce(getattr, names, import_module(module.strip()))


def installed_packages(path: list[str]) -> Iterable[Package]:
    """Return the packages that `importlib.metadata.distributions` finds on this search path."""
    finders = (finder for finder in sys.meta_path if finder is not PathFinder)
    has_archive = any(os.path.isfile(x) or str(x).lower().endswith(".egg") for x in path)
    if has_archive or any(hasattr(finder, "find_distributions") for finder in finders):
        from importlib.metadata import distributions

        return distributions(path=path)
    return [package for folder in path for package in _packages_in(folder)]


def _packages_in(folder: str) -> Iterator[Package]:
    with suppress(OSError):
        for name in os.listdir(folder or "."):
            if name.lower().endswith((".dist-info", ".egg-info")):
                yield _InFolder(os.path.join(folder, name))


def parse_entry_points(text: str, package: Package) -> Iterator[EntryPoint]:
    """Read the text of an `entry_points.txt`. Raises ValueError if a line is malformed."""
    group = None
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if line.startswith("[") and line.endswith("]"):
            group = line.strip("[]")
        elif line and not line.startswith("#") and group is not None:
            name, equals, value = line.partition("=")
            if not equals:
                raise ValueError(f"line {number} does not have the form name = value")
            yield EntryPoint(group, name.strip(), value.strip(), package)

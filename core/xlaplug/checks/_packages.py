"""Reads the metadata of installed packages. `importlib.metadata` would hide duplicates."""

import csv
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from email.parser import HeaderParser
from fnmatch import fnmatchcase
from functools import cached_property
from glob import glob
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from xlaplug._base.text import decode
from xlaplug.checks._interpreter import Interpreter
from xlaplug.checks._package_command import PackageCommand

_NO_VERSION = Version("0.dev0")


@dataclass(eq=False)
class Package:
    """A package that is installed in the examined environment. `Checkup.package` finds one.

    Attributes:
        name: Its name, in lower case with hyphens.
        version: Its version, as a `packaging.version.Version`.
        folder: The folder of its metadata.
    """

    name: str
    version: Version
    folder: Path
    _python: Interpreter = field(repr=False)
    _requires: list[str] = field(default_factory=list, repr=False)
    _requires_python: str = ""
    _problem: str | None = None

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    @property
    def site(self) -> Path:
        """The folder that the package is installed in, such as site-packages."""
        return self.folder.parent

    @cached_property
    def files(self) -> list[str]:
        """The files in the package's RECORD, relative to `site`. Empty if that cannot be read."""
        rows = csv.reader(self._read("RECORD").replace("\0", "").splitlines())
        try:
            return [row[0] for row in rows if row and row[0]]
        except csv.Error:
            self._problem = "its RECORD is not a list of files"
            return []

    def requirements(
        self, wanted: Callable[[str], bool] = bool
    ) -> Iterator[tuple[Requirement, str | None]]:
        """Yield each requirement that applies to this environment, with its extra or None.

        `wanted` takes the name of a required package, and returns whether to include it.
        """
        version = self._python.version.rstrip("+")
        markers = {
            "python_full_version": version,
            "implementation_version": version,
            "python_version": ".".join(version.split(".")[:2]),
        }
        for line in self._requires:
            if not wanted(name := canonicalize_name(re.split(r"[^\w.-]", line, maxsplit=1)[0])):
                continue
            try:
                requirement = Requirement(line)
                requirement.name, marker = name, requirement.marker
                extras = [None, *re.findall(r"""extra *== *['"]([^'"]+)""", line)]
                matching_extras = [
                    extra
                    for extra in extras
                    if not marker or marker.evaluate({**markers, "extra": extra or ""})
                ]
            except (ValueError, KeyError, RecursionError):
                self._problem = f"its requirement {line[:200]!r} cannot be read"
                continue
            requirement.marker = None
            for extra in [None] if None in matching_extras else matching_extras:
                yield requirement, extra

    @cached_property
    def _all_requirements(self) -> list[tuple[Requirement, str | None]]:
        return list(self.requirements())

    def _read(self, name: str) -> str:
        path = self.folder / name
        try:
            return decode(path.read_bytes()) if path.is_file() else ""
        except OSError:
            return ""


class Packages:
    """The packages of an environment. `copies` lists first the copy that Python imports."""

    def __init__(self, python: Interpreter) -> None:
        self.python = python
        self.copies: dict[str, list[Package]] = {}
        self.unreadable: list[Package] = []
        self.leftovers: list[Path] = []
        # Each command that an `Installer` has written for this environment, by its text.
        self.commands: dict[str, PackageCommand] = {}
        for site in dict.fromkeys(map(os.path.realpath, python.path)):
            found = [_read_package(path, python) for path in self._metadata_in(Path(site))]
            # If a folder has two versions of a package, the files belong to the later install.
            for package in sorted(found, key=_installed_at, reverse=True):
                if package._problem:
                    self.unreadable.append(package)
                if package.version != _NO_VERSION:
                    self.copies.setdefault(package.name, []).append(package)

    def __iter__(self) -> Iterator[Package]:
        return (copies[0] for _, copies in sorted(self.copies.items()))

    def get(self, name: str) -> Package | None:
        return next(iter(self.copies.get(canonicalize_name(name), ())), None)

    def matching(self, *patterns: str) -> list[Package]:
        return [p for p in self if any(fnmatchcase(p.name, pattern) for pattern in patterns)]

    def owner_of(self, path: Path) -> Package | None:
        real = Path(os.path.realpath(path))
        for package in self:
            if real.is_relative_to(package.site):
                relative = str(real.relative_to(package.site))
                if relative in package._read("RECORD") and relative in package.files:
                    return package
        return None

    def _metadata_in(self, site: Path) -> Iterator[Path]:
        for name in sorted(glob("*", root_dir=site)):
            if re.match(r"~[\w~.=%+-]", name):
                self.leftovers.append(site / name)
            elif name.endswith((".dist-info", ".egg-info")):
                yield site / name


def _installed_at(package: Package) -> float:
    try:
        return package.folder.stat().st_mtime
    except OSError:
        return 0


def _read_package(folder: Path, python: Interpreter) -> Package:
    name, _, version = folder.stem.partition("-")
    package = Package(canonicalize_name(name), _version(version) or _NO_VERSION, folder, python)
    text = package._read("METADATA") or package._read("PKG-INFO")
    fields = HeaderParser().parsestr(text.partition("\n\n")[0])
    name, stated_version = fields.get("Name", "").strip(), _version(fields.get("Version", ""))
    if name and stated_version:
        package.name, package.version = canonicalize_name(name), stated_version
        package._requires = fields.get_all("Requires-Dist", [])
        package._requires_python = fields.get("Requires-Python", "").strip()
    elif folder.suffix == ".dist-info":
        package._problem = "it has no valid name and version" if text else "it is empty or missing"
    return package


def _version(text: str) -> Version | None:
    try:
        return Version(text.partition("-py")[0])
    except ValueError:
        return None

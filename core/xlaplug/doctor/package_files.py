"""Packages that are damaged, doubled or half removed."""

import os
import re
import shlex
import string
from collections.abc import Iterator
from pathlib import Path

from xlaplug.checks import shell
from xlaplug.checks.finding import Finding, some_of
from xlaplug.checks.packages import Package
from xlaplug.doctor.causes import ON_JAX_AND_ITS_IMPORT
from xlaplug.doctor.inventory import Inventory
from xlaplug.doctor.pins import JAX_FAMILY

# Images are often stripped of headers, tests and bytecode, to no harm.
_ESSENTIAL = re.compile(
    r"(?!\.\./|/|.*/tests?/)(?:.*(?:\.py|\.so(?:\.[0-9.]+)?|\.bc)|.*/bin/[^/]+)"
)
_BREAKS_RUNTIME = (
    "tool-missing",
    "library-missing",
    "plugin-not-installed",
    "plugin-unavailable",
)


class FileCheck:
    def __init__(self, inventory: Inventory) -> None:
        self._python, self._installer = inventory.python, inventory.installer
        self._packages, self._scope = inventory.packages, inventory.scope
        self._related = [x for x in self._packages if self._scope.includes(x.name)]

    def __call__(self) -> Iterator[Finding]:
        yield from self._leftovers()
        for package in self._related:
            yield from self._duplicates(self._packages.copies[package.name])
            yield from self._missing_files(package)
        yield from self._overlaps()
        yield from self._unreadable()

    def _leftovers(self) -> Iterator[Finding]:
        related = [path for path in self._packages.leftovers if self._was_related(path)]
        # Elsewhere on the path, a name with a tilde may be the user's own.
        paths = [
            path
            for path in self._packages.leftovers
            if path in related
            or path.suffix == ".dist-info"
            or path.parent.name.endswith("-packages")
        ]
        if not paths:
            return
        yield Finding(
            "install-leftovers",
            "warning" if related else "info",
            f"An install or uninstall was interrupted, and left {some_of(paths)}.",
            "Remove that, then repeat the install.",
            command=shlex.join(["rm", "-r", "--", *map(str, paths)]),
        )

    def _was_related(self, leftover: Path) -> bool:
        # pip moves a folder aside by putting ~ in place of its first letter.
        tail = leftover.name.lstrip("~-.=%").partition("-")[0].replace("_", "-")
        beside = [package for package in self._related if package.site == leftover.parent]
        if not (beside or leftover.parent.name.endswith("-packages")) or not leftover.is_dir():
            return False
        names = {letter + tail for letter in string.ascii_lowercase}
        tops = {package.name.partition("-")[0] for package in beside}
        return bool(names & tops) or any(map(self._scope.includes, names))

    def _duplicates(self, copies: list[Package]) -> Iterator[Finding]:
        winner, *others = copies
        if beside := [x for x in others if x.site == winner.site and x.version != winner.version]:
            stale = shlex.join(["rm", "-r", "--", *(str(x.folder) for x in beside)])
            yield Finding(
                "package-duplicate",
                "warning",
                f"{winner.site} has records of both {winner} and {some_of(beside)}, so its files "
                "may be of either.",
                "Drop the older record and reinstall.",
                command=f"{stale} && {self._installer(winner).reinstall(winner)}",
                explains=ON_JAX_AND_ITS_IMPORT if JAX_FAMILY.fullmatch(winner.name) else (),
            )
        elif hidden := [x for x in others if x.version != winner.version]:
            entries = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
            route, command = "it comes first in sys.path", ""
            if str(winner.site) in map(os.path.realpath, entries):
                route, command = (
                    "PYTHONPATH names it",
                    shell.remove_entry("PYTHONPATH", winner.site),
                )
            elif str(winner.site) == os.path.realpath(self._python.user_site):
                route, command = "it is the user's own folder", shell.export("PYTHONNOUSERSITE", 1)
            yield Finding(
                "package-duplicate",
                # A virtual environment is meant to outrank the system that it is made on.
                "warning" if command else "info",
                f"{winner} in {winner.site} hides {hidden[0]} in {hidden[0].site}, since {route}.",
                "Use the environment's own." if command else "",
                command=command,
                _explains_about={"version-skew": [winner.name], "python-mismatch": [winner.name]},
            )

    def _missing_files(self, package: Package) -> Iterator[Finding]:
        site = str(package.site)
        gone = [
            f
            for f in package.files
            if _ESSENTIAL.fullmatch(f) and not os.path.exists(f"{site}/{f}")
        ]
        # Wheels that share a namespace each record its __init__.py, which it does not need.
        if gone := [
            name
            for name in gone
            if not re.fullmatch(r"[^/]+/__init__\.py", name)
            or self._scope.is_framework(package.name)
        ]:
            is_jax = JAX_FAMILY.fullmatch(package.name)
            is_runtime = not self._scope.is_framework(package.name) or "pjrt" in package.name
            yield Finding(
                "package-files-missing",
                "error",
                f"{package} has lost {len(gone)} of its files in {site}: {some_of(gone, 3)}.",
                "Reinstall it.",
                command=self._installer(package).reinstall(package),
                explains=(
                    *(ON_JAX_AND_ITS_IMPORT if is_jax else ()),
                    *(_BREAKS_RUNTIME if is_runtime else ()),
                ),
            )

    def _overlaps(self) -> Iterator[Finding]:
        owners: dict[tuple[Path, str], Package] = {}
        shared: dict[tuple[Package, Package], str] = {}
        for package in self._related:
            for name in (name for name in package.files if re.search(r"\.so(\.|$)", name)):
                if (first := owners.setdefault((package.site, name), package)) is not package:
                    shared.setdefault((first, package), name)
        for (first, second), name in shared.items():
            older, newer = sorted((first, second), key=self._claim_to_stay)
            installer = self._installer(newer)
            yield Finding(
                "packages-overlap",
                "warning",
                f"{older} and {newer} both own {name}, so one has overwritten the other.",
                f"Keep one and reinstall it, since removing either removes both. For {newer.name}:",
                command=f"{installer.uninstall(older)} && {installer.reinstall(newer)}",
            )

    def _claim_to_stay(self, package: Package) -> tuple[bool, float]:
        needs = (need for x in self._related for need in x.requirements(package.name.__eq__))
        return any(extra is None for _, extra in needs), package.folder.stat().st_mtime

    def _unreadable(self) -> Iterator[Finding]:
        # Reading requirements and records finds more, so this comes last.
        late = (package for package in self._related if package._problem)
        for package in dict.fromkeys((*self._packages.unreadable, *late)):
            command = shlex.join(["mv", "--", str(package.folder), f"{package.folder}.damaged"])
            if self._packages.get(package.name) is package:
                command += f" && {self._installer(package).reinstall(package)}"
            yield Finding(
                "metadata-corrupt",
                "warning",
                f"The metadata in {package.folder} is damaged: {package._problem}.",
                "Move it aside, and reinstall the package.",
                command=command,
            )

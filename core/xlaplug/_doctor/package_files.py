"""Finds packages that are damaged, installed twice or partly removed."""

import os
import re
import string
from collections.abc import Iterator
from pathlib import Path

from xlaplug._base import escaping
from xlaplug._doctor.causes import FRAMEWORK_FAILURES, JAX_FAILURES
from xlaplug._doctor.inventory import Inventory
from xlaplug._doctor.pins import JAX_FAMILY
from xlaplug.checks import shell
from xlaplug.checks._finding import Finding, some_of
from xlaplug.checks._interpreter import pythonpath_folders
from xlaplug.checks._packages import Package

# Container images often leave out headers, tests and bytecode, which does no harm.
_ESSENTIAL = re.compile(
    r"(?!\.\./|/|.*/tests?/)(?:.*(?:\.py|\.so(?:\.[0-9.]+)?|\.bc)|.*/bin/[^/]+)"
)
_PLUGIN_FAILURES = ("tool-missing", "library-missing", "plugin-not-installed", "plugin-unavailable")


class FileCheck:
    def __init__(self, inventory: Inventory) -> None:
        self._python, self._installer = inventory.python, inventory.installer
        self._packages, self._scope = inventory.packages, inventory.scope
        self._related = [x for x in self._packages if self._scope.includes(x.name)]

    def check(self) -> Iterator[Finding]:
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
        if paths:
            yield Finding(
                "install-leftovers",
                "warning" if related else "info",
                f"An install or uninstall was interrupted, and left {some_of(paths)}.",
                "Remove that, then repeat the install.",
                command=escaping.join("rm", "-r", "--", *paths),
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
            stale = escaping.join("rm", "-r", "--", *(str(x.folder) for x in beside))
            yield Finding(
                "package-duplicate",
                "warning",
                f"{winner.site} has records of both {winner} and {some_of(beside)}, so its files "
                "may belong to either.",
                "Remove the older record, and reinstall the package.",
                command=f"{stale} && {self._installer(winner).reinstall(winner)}",
                explains=JAX_FAILURES if JAX_FAMILY.fullmatch(winner.name) else (),
            )
        elif hidden := [x for x in others if x.version != winner.version]:
            reason, command = "it comes first in sys.path", ""
            if str(winner.site) in pythonpath_folders():
                reason = "PYTHONPATH names it"
                command = shell.remove_entry("PYTHONPATH", winner.site)
            elif str(winner.site) == os.path.realpath(self._python.user_site):
                reason, command = "it is the user's own folder", shell.export("PYTHONNOUSERSITE", 1)
            yield Finding(
                "package-duplicate",
                # A virtual environment is meant to override the system's packages.
                "warning" if command else "info",
                f"{winner} in {winner.site} hides {hidden[0]} in {hidden[0].site}, since {reason}.",
                "Use the environment's own copy." if command else "",
                command=command,
                _explains_about={"version-skew": [winner.name], "python-mismatch": [winner.name]},
            )

    def _missing_files(self, package: Package) -> Iterator[Finding]:
        site = str(package.site)
        is_framework = self._scope.is_framework(package.name)
        needed = filter(_ESSENTIAL.fullmatch, package.files)
        if not is_framework:
            # Wheels that share a namespace package each record its __init__.py, which is optional.
            needed = filter(lambda name: not re.fullmatch(r"[^/]+/__init__\.py", name), needed)
        if gone := [name for name in needed if not os.path.exists(f"{site}/{name}")]:
            explains = list(JAX_FAILURES) if JAX_FAMILY.fullmatch(package.name) else []
            if not is_framework or "pjrt" in package.name:
                explains += _PLUGIN_FAILURES
            yield Finding(
                "package-files-missing",
                "error",
                f"{package} has lost {len(gone)} of its files in {site}: {some_of(gone, 3)}.",
                "Reinstall it.",
                command=self._installer(package).reinstall(package),
                explains=explains,
                _about=[package.name],
                _explains_about=dict.fromkeys(FRAMEWORK_FAILURES, (package.name,)),
            )

    def _overlaps(self) -> Iterator[Finding]:
        owners: dict[tuple[Path, str], Package] = {}
        shared: dict[tuple[Package, Package], str] = {}
        for package in self._related:
            for name in (name for name in package.files if re.search(r"\.so(\.|$)", name)):
                if (first := owners.setdefault((package.site, name), package)) is not package:
                    shared.setdefault((first, package), name)
        for (first, second), name in shared.items():
            removed, kept = sorted((first, second), key=self._preference)
            installer = self._installer(kept)
            yield Finding(
                "packages-overlap",
                "warning",
                f"{removed} and {kept} both own {name}, so one has overwritten the other.",
                f"Removing one deletes that file, so reinstall the other. To keep {kept.name}:",
                command=f"{installer.uninstall(removed)} && {installer.reinstall(kept)}",
            )

    def _preference(self, package: Package) -> tuple[bool, float]:
        """Prefer a package that another one requires, then the one that was installed last."""
        needs = (need for x in self._related for need in x.requirements(package.name.__eq__))
        return any(extra is None for _, extra in needs), package.folder.stat().st_mtime

    def _unreadable(self) -> Iterator[Finding]:
        # This check comes last, since the others find damage as they read the metadata.
        late = (package for package in self._related if package._problem)
        for package in dict.fromkeys((*self._packages.unreadable, *late)):
            command = escaping.join("mv", "--", str(package.folder), f"{package.folder}.damaged")
            if self._packages.get(package.name) is package:
                command += f" && {self._installer(package).reinstall(package)}"
            yield Finding(
                "metadata-corrupt",
                "warning",
                f"The metadata in {package.folder} is damaged: {package._problem}.",
                "Move it aside, and reinstall the package.",
                command=command,
            )

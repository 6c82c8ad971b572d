"""The installed versions at one moment, and the commands that go back to them."""

from collections.abc import Collection
from pathlib import Path

from xlaplug._base import escaping
from xlaplug.checks._installer import arguments_of
from xlaplug.checks._package_command import PackageCommand
from xlaplug.checks._packages import Packages


class Snapshot:
    """The packages that the installer `tool` manages, by its own names for them."""

    def __init__(self, packages: Packages, tool: str) -> None:
        self._packages, self._tool = packages, tool
        self.versions = {x.name: str(x.version) for x in packages}
        self._equals = "=="
        if tool == "conda":
            # Each record is named for its package, its version and its build.
            records = Path(packages.python.prefix).glob("conda-meta/*-*-*.json")
            parts = (path.stem.rsplit("-", 2) for path in records)
            self.versions = {name: f"{version}={build}" for name, version, build in parts}
            self._equals = "="

    def commands_back(self, names: Collection[str]) -> list[str]:
        """Return the commands that bring the packages `names` back to their state here."""
        added = tuple(name for name in sorted(names) if name not in self.versions)
        kept = (name for name in sorted(names) if name in self.versions)
        steps = (
            PackageCommand(self._tool, "uninstall", added),
            PackageCommand(
                self._tool, "restore", tuple(x + self._equals + self.versions[x] for x in kept)
            ),
        )
        return [escaping.join(*arguments_of(x, self._packages)) for x in steps if x.requirements]

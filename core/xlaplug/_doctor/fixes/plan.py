"""Predicts from the installed metadata what an install command changes."""

from collections.abc import Iterator

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from xlaplug._doctor.fixes import releases
from xlaplug._doctor.pins import narrows
from xlaplug.checks._package_command import PackageCommand
from xlaplug.checks._packages import Package, Packages


class CannotWorkError(Exception):
    """No command can do what a finding asks. The text is a clause that can follow "because"."""


class NothingToDoError(CannotWorkError):
    """The command would change nothing."""


class Plan:
    """An install command that is being completed. `removed` are packages that are gone by then."""

    def __init__(self, command: PackageCommand, packages: Packages, removed: set[str]) -> None:
        self.tool, self.is_upgrade = command.tool, command.action == "upgrade"
        self.packages, self.removed = packages, removed
        self.named: dict[str, Requirement] = {}
        # These are conda's own forms, such as jaxlib=*=*cuda*.
        self.unparsed: list[str] = []
        self.remarks: list[str] = []
        # The installer replaces these only if it has to.
        self.loose: set[str] = set()
        for word in command.requirements:
            try:
                self.add(word)
            except InvalidRequirement:
                self.unparsed.append(word)
        self._upgraded = set(self.named) if self.is_upgrade else set()

    def add(self, text: str, *, upgrade: bool = False) -> None:
        new = Requirement(text)
        new.name = canonicalize_name(new.name)
        if (known := self.named.setdefault(new.name, new)) is not new:
            known.specifier &= new.specifier
            known.extras |= new.extras
        if upgrade:
            self._upgraded.add(new.name)

    def command(self) -> PackageCommand:
        # `conda update` takes no versions, so a later release is asked for by its range.
        if (
            self.tool == "conda"
            and self.is_upgrade
            and any(x.specifier for x in self.named.values())
        ):
            self.is_upgrade = False
            for name, versions in list(self.changes().items())[:1]:
                self.add(f"{name}{versions}")
        words = (*map(_shortest, self.named.values()), *self.unparsed)
        return PackageCommand(self.tool, "upgrade" if self.is_upgrade else "install", words)

    def installed(self, name: str) -> Package | None:
        return None if name in self.removed else self.packages.get(name)

    def may_exist(self, name: str, versions: SpecifierSet) -> bool:
        is_conda = self.tool == "conda"
        return releases.may_exist(name, versions, self.packages.python.version, is_conda)

    def changes(self) -> dict[str, SpecifierSet]:
        """Return the packages that the installer would add or replace, with their new ranges."""
        changes: dict[str, SpecifierSet] = {}
        seen: set[tuple[str, str | None]] = set()
        waiting = list(self.named.values())
        while waiting:
            need = waiting.pop(0)
            package = self.installed(need.name)
            if not (package and need.specifier.contains(package.version, prereleases=True)):
                changes[need.name] = changes.get(need.name, SpecifierSet()) & need.specifier
            elif need.name in self.loose:
                changes[need.name] = self.named[need.name].specifier
            elif later := self._later(package, need):
                changes[need.name] = later
            elif need.name not in changes:
                extras = {None, *map(canonicalize_name, need.extras)}
                new = {extra for extra in extras if (need.name, extra) not in seen}
                seen |= {(need.name, extra) for extra in new}
                waiting += [x for x, extra in requirements_of(package) if extra in new]
        return changes

    def has_unknown_extra(self) -> bool:
        """Whether an extra is named that the installed metadata does not describe."""
        for need in self.named.values():
            package = self.installed(need.name)
            known = {extra for _, extra in requirements_of(package)} if package else set()
            if not known.issuperset(map(canonicalize_name, need.extras)):
                return True
        return False

    def dependencies(self, names: set[str]) -> set[str]:
        """Return the installed packages that `names` need, directly or not, and `names` too."""
        found, waiting = set(names), list(names)
        while waiting:
            if package := self.installed(name := waiting.pop()):
                extras = self.named[name].extras if name in self.named else ()
                wanted = {None, *map(canonicalize_name, extras)}
                needed = {x.name for x, extra in requirements_of(package) if extra in wanted}
                waiting += needed - found
                found |= needed
        return found

    def _later(self, package: Package, need: Requirement) -> SpecifierSet | None:
        if need is self.named.get(need.name) and need.name in self._upgraded:
            later = need.specifier & f">{package.version.public}"
            is_newest = releases.is_newest(package.name, package.version)
            if self.may_exist(need.name, later) and not is_newest:
                return later
        return None


def _shortest(need: Requirement) -> str:
    """Leave out each bound that the others make needless."""
    bounds = sorted(need.specifier, key=str)
    for bound in list(bounds):
        others = [x for x in bounds if x is not bound]
        if others and not narrows(bound, SpecifierSet(",".join(map(str, others)))):
            bounds = others
    extras = f"[{','.join(sorted(need.extras))}]" if need.extras else ""
    return need.name + extras + ",".join(map(str, bounds))


def requirements_of(package: Package) -> Iterator[tuple[Requirement, str | None]]:
    return ((need, extra and canonicalize_name(extra)) for need, extra in package._all_requirements)

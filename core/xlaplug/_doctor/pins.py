"""The versions that each installed package requires of the others."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import translate

from packaging.specifiers import Specifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from xlaplug.checks._packages import Package, Packages

JAX_FAMILY = re.compile(r"jax|jaxlib|jax-\w+-(?:plugin|pjrt)")
_FRAMEWORKS = ("jax", "jaxlib", "torch", "torch-xla", "*-pjrt", "pjrt-*", "jax-*-plugin")
# JAX's own plugins carry their runtime's major version in their name.
BUILT_WITH_JAXLIB = re.compile(r"jax-[a-z]+[0-9]+-(?:plugin|pjrt)")


class Scope:
    """The packages that the doctor checks: frameworks, plugins and the plugins' runtimes."""

    def __init__(self, plugin_packages: Iterable[str], runtime_patterns: Iterable[str]) -> None:
        self._frameworks = re.compile("|".join(map(translate, (*_FRAMEWORKS, *plugin_packages))))
        self._runtimes = re.compile("|".join(map(translate, runtime_patterns)) or "(?!)")

    def is_framework(self, name: str) -> bool:
        return bool(self._frameworks.match(name))

    def includes(self, name: str) -> bool:
        return self.is_framework(name) or bool(self._runtimes.match(name))


@dataclass(frozen=True)
class Pin:
    """A requirement of `owner`. `because` gives the reason if its metadata does not declare it."""

    owner: Package
    target: str
    versions: SpecifierSet
    extra: str | None = None
    because: str = ""

    def allows(self, version: Version) -> bool:
        # A nightly or a rebuild counts as its release.
        spellings = (version, Version(version.base_version))
        return any(self.versions.contains(x, prereleases=True) for x in spellings)

    def __str__(self) -> str:
        owner = f"{self.owner.name}[{self.extra}]" if self.extra else self.owner.name
        reason = f" ({self.because})" if self.because else ""
        return f"{owner} {self.owner.version} needs {self.target}{self.versions}{reason}"


def pins_of(packages: Packages, scope: Scope) -> list[Pin]:
    declared = [pin for package in packages for pin in _declared(package, packages, scope)]
    indirect = _of_dependencies(packages, scope, declared)
    return [*declared, *indirect, *_undeclared(packages, declared)]


def all_pins(packages: Packages) -> list[Pin]:
    """Return every package's requirements, without those of extras."""
    needs = ((x, need, extra) for x in packages for need, extra in x._all_requirements)
    return [Pin(owner, need.name, need.specifier) for owner, need, extra in needs if not extra]


def torch_for(torch_xla: Version) -> SpecifierSet:
    """Return the releases of torch that this release of torch_xla links against."""
    return SpecifierSet(f"=={torch_xla.major}.{torch_xla.minor}.*")


def can_all_hold(pins: Sequence[Pin]) -> bool:
    samples = sample_versions(pin.versions for pin in pins)
    return any(all(pin.allows(version) for pin in pins) for version in samples)


def narrows(bound: Specifier, versions: SpecifierSet) -> bool:
    samples = sample_versions([versions, SpecifierSet(str(bound))])
    return any(versions.contains(x, True) and not bound.contains(x, True) for x in samples)


def sample_versions(ranges: Iterable[SpecifierSet]) -> list[Version]:
    """If any version lies in some ranges and outside others, one at or just above a bound does."""
    samples = [Version("0")]
    for bound in (bound for versions in ranges for bound in versions):
        with suppress(InvalidVersion):
            version = Version(bound.version.removesuffix(".*"))
            *lead, last = version.release
            above = (f"{version.base_version}.0.0.0.1", ".".join(map(str, (*lead, last + 1))))
            samples += [version, *map(Version, above)]
            # A bound such as ~=1.4.2 ends below 1.5.
            if bound.operator == "~=":
                samples.append(Version(".".join(map(str, (*lead[:-1], lead[-1] + 1)))))
    return samples


def _declared(package: Package, packages: Packages, scope: Scope) -> Iterator[Pin]:
    wanted = bool if scope.includes(package.name) else scope.includes
    pins = [Pin(package, r.name, r.specifier, extra) for r, extra in package.requirements(wanted)]
    yield from (pin for pin in pins if not pin.extra)
    if not scope.is_framework(package.name):
        return

    # Installers do not record extras. An extra counts if a package that only it needs is here.
    always = {pin.target for pin in pins if not pin.extra} | {package.name}
    present = [p for p in pins if p.extra and scope.includes(p.target) and packages.get(p.target)]
    in_use = {pin.extra for pin in present if pin.target not in always}
    alternatives: dict[str, list[Pin]] = {}
    for pin in present:
        if pin.extra in in_use:
            alternatives.setdefault(pin.target, []).append(pin)
    for target, group in alternatives.items():
        version = packages.copies[target][0].version
        yield next((pin for pin in group if pin.allows(version)), group[0])


def _of_dependencies(packages: Packages, scope: Scope, declared: Sequence[Pin]) -> Iterator[Pin]:
    """A framework also fails if the packages that it needs, such as SciPy and NumPy, disagree."""
    names = {x.target for x in declared if scope.is_framework(x.owner.name) and not x.extra}
    for package in (x for x in packages if x.name in names and not scope.includes(x.name)):
        needs = package.requirements(lambda name: name in names and not scope.includes(name))
        yield from (Pin(package, need.name, need.specifier) for need, extra in needs if not extra)


def _undeclared(packages: Packages, declared: Sequence[Pin]) -> Iterator[Pin]:
    jax, jaxlib, torch_xla = map(packages.get, ("jax", "jaxlib", "torch-xla"))
    if jax and jaxlib:
        at_most = SpecifierSet(f"<={_release(jax.version)}")
        own = [pin for pin in declared if pin.owner is jax and pin.target == "jaxlib"]
        is_newer = jaxlib.version.release[:3] > jax.version.release[:3]
        if is_newer and all(pin.allows(jaxlib.version) for pin in own):
            yield Pin(jax, "jaxlib", at_most, because="it refuses a newer one")
    for plugin in packages:
        if jaxlib and BUILT_WITH_JAXLIB.fullmatch(plugin.name):
            same = SpecifierSet(f"=={_release(jaxlib.version)}.*")
            yield Pin(jaxlib, plugin.name, same, because="they are built together")
    if torch_xla:
        same = torch_for(torch_xla.version)
        yield Pin(torch_xla, "torch", same, because="it links against that release")


def _release(version: Version) -> str:
    return ".".join(map(str, version.release[:3]))

"""Finds packages whose versions do not fit together."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from xlaplug._doctor.causes import FRAMEWORK_FAILURES, JAX_FAILURES
from xlaplug._doctor.fixes.releases import JAXLIB_OF
from xlaplug._doctor.inventory import Inventory
from xlaplug._doctor.pins import JAX_FAMILY, Pin, can_all_hold, pins_of
from xlaplug.checks._finding import Finding, Severity, some_of
from xlaplug.checks._packages import Package

_CONSEQUENCES = (*JAX_FAILURES, "api-mismatch")
# One old framework can break the requirements of hundreds of packages.
_MAX_PINS_REPORTED = 25


class VersionCheck:
    def __init__(self, inventory: Inventory) -> None:
        self._python, self._installer = inventory.python, inventory.installer
        self._packages, self._scope = inventory.packages, inventory.scope
        self._jax_packages = [x for x in self._packages if JAX_FAMILY.fullmatch(x.name)]
        self._pins = pins_of(self._packages, self._scope)

    def check(self) -> Iterator[Finding]:
        broken = [pin for pin in self._pins if self._is_broken(pin)]
        within_jax = [pin for pin in broken if _is_within_jax(pin)]
        if within_jax:
            yield self._jax_skew(within_jax)

        others = [pin for pin in broken if not _is_within_jax(pin)]
        others.sort(key=lambda pin: not self._scope.includes(pin.owner.name))
        if omitted := others[_MAX_PINS_REPORTED:]:
            owners = some_of(pin.owner.name for pin in omitted)
            yield Finding("version-skew", "info", f"More requirements are unmet, in {owners}.")
        by_owner: dict[Package, list[Pin]] = {}
        for pin in others[:_MAX_PINS_REPORTED]:
            if other := self._conflicting_pin(pin):
                yield self._conflict(pin, other)
            else:
                by_owner.setdefault(pin.owner, []).append(pin)
        yield from map(self._skew, by_owner.values())
        yield from self._missing()
        yield from self._wrong_python()

    def _is_broken(self, pin: Pin) -> bool:
        target = self._packages.get(pin.target)
        return bool(target and not pin.allows(target.version))

    def _conflicting_pin(self, pin: Pin) -> Pin | None:
        if self._severity(pin) == "info":
            return None
        others = (p for p in self._pins if p.target == pin.target and p.owner is not pin.owner)
        binding = (other for other in others if self._severity(other) != "info")
        return next((other for other in binding if not can_all_hold([pin, other])), None)

    def _severity(self, pin: Pin) -> Severity:
        if pin.extra and pin.target in ("jax", "jaxlib", "torch") and not _is_within_jax(pin):
            return "info"  # Such an extra is for a feature that may not be in use.
        # PyTorch pins its runtime exactly, and usually runs on a later one.
        is_binding = self._scope.is_framework(pin.owner.name) and pin.owner.name != "torch"
        return "error" if is_binding else "warning"

    def _jax_skew(self, broken: Sequence[Pin]) -> Finding:
        family = self._jax_packages
        anchor = self._packages.get("jax") or self._packages.get("jaxlib") or broken[0].owner
        release = self._jaxlib_for(anchor)
        within_jax = filter(_is_within_jax, self._pins)
        involved = {name for pin in within_jax for name in (pin.owner.name, pin.target)}
        wanted: dict[bool, dict[Package, str]] = {}
        for package in (p for p in family if p.name in involved):
            is_conda = self._installer(package).name == "conda"
            # In conda, JAX's plugins are part of jaxlib.
            if not (is_conda and package.name.startswith("jax-")):
                version = anchor.version.public if package is anchor else release
                wanted.setdefault(is_conda, {})[package] = self._requirement(package, version)
        commands = []
        for _, group in sorted(wanted.items(), reverse=True):
            installer = self._installer(anchor if anchor in group else next(iter(group)))
            commands.append(installer.install(*group.values()))
        lines = "".join(f"\n  {pin}" for pin in broken)
        return Finding(
            "version-skew",
            "error",
            f"JAX's packages come from different releases: {', '.join(map(str, family))}.{lines}",
            f"Bring them all to the release of {anchor}.",
            command=" && ".join(commands),
            explains=_CONSEQUENCES,
            _about=[package.name for package in family],
            _explains_about={"package-missing": sorted(involved - {"jax", "jaxlib"})},
        )

    def _requirement(self, package: Package, version: str) -> str:
        """Keep the extras, and a label such as +cuda12 so that no other build replaces this one."""
        extras = {p.extra.replace("_", "-") for p in self._pins if p.owner is package and p.extra}
        suffix = f"[{','.join(sorted(extras))}]" if extras and package.name != "jax" else ""
        label = f"+{package.version.local}" if package.version.local else ""
        return f"{package.name}{suffix}=={version}{label}"

    def _jaxlib_for(self, anchor: Package) -> str:
        pins = [pin for pin in self._pins if pin.owner is anchor and pin.target == "jaxlib"]
        jaxlib = self._packages.get("jaxlib")
        if jaxlib and all(pin.allows(jaxlib.version) for pin in pins):
            return jaxlib.version.public
        bounds = (bound.version.removesuffix(".*") for pin in pins for bound in pin.versions)
        candidates = [anchor.version, *sorted(map(Version, bounds), reverse=True)]
        fitting = (x for x in candidates if all(pin.allows(x) for pin in pins))
        release = next(fitting, anchor.version).public
        return JAXLIB_OF.get(release, release)

    def _skew(self, pins: Sequence[Pin]) -> Finding:
        owner = pins[0].owner
        targets = [self._packages.copies[pin.target][0] for pin in pins]
        severity = min(map(self._severity, pins), key=("error", "warning", "info").index)
        lines = (f"{pin}, but {x} is installed." for pin, x in zip(pins, targets, strict=True))
        wanted = [f"{pin.target}{pin.versions}" for pin in pins]
        found = zip(pins, targets, strict=True)
        is_too_new = any(not can_all_hold([pin, _at_most(pin, x)]) for pin, x in found)
        return Finding(
            "version-skew",
            severity,
            "\n".join(lines),
            f"Install what {owner.name} asks for.",
            command=self._installer(targets[0])._satisfy(owner, wanted, is_too_new),
            explains=_CONSEQUENCES if JAX_FAMILY.fullmatch(owner.name) else (),
            _about=[package.name for package in (owner, *targets)],
            _explains_about=dict.fromkeys(FRAMEWORK_FAILURES, (owner.name,)),
        )

    def _conflict(self, pin: Pin, other: Pin) -> Finding:
        first, second = sorted((pin, other), key=str)
        owners = [first.owner.name, second.owner.name]
        names = [f"{p.owner.name}[{p.extra}]" if p.extra else p.owner.name for p in (first, second)]
        names += [pin.target, *["torch"] * ("torch-xla" in owners)]
        if any(map(JAX_FAMILY.fullmatch, owners)):
            names += [package.name for package in self._jax_packages]
        return Finding(
            "pins-conflict",
            self._severity(pin),
            f"No version of {pin.target} satisfies both: {first}, and {second}. "
            f"{self._packages.get(pin.target)} is installed.",
            "Give each its own environment, or look for later releases that agree.",
            command=self._installer(pin.owner).install(*names, upgrade=True),
            explains=_CONSEQUENCES if JAX_FAMILY.fullmatch(pin.owner.name) else (),
        )

    def _missing(self) -> Iterator[Finding]:
        damaged = {package.name for package in self._packages.unreadable}
        by_owner: dict[Package, list[Pin]] = {}
        for pin in self._pins:
            is_absent = not self._packages.get(pin.target) and pin.target not in damaged
            if is_absent and self._scope.is_framework(pin.owner.name):
                by_owner.setdefault(pin.owner, []).append(pin)
        for owner, pins in by_owner.items():
            wanted = [f"{pin.target}{pin.versions}" for pin in pins]
            is_jax = bool(JAX_FAMILY.fullmatch(owner.name))
            yield Finding(
                "package-missing",
                self._severity(pins[0]),
                f"{owner} needs packages that are not installed: {' and '.join(wanted)}.",
                "Install them.",
                command=self._installer(owner)._satisfy(owner, wanted),
                explains=(*_CONSEQUENCES, "plugin-not-installed") if is_jax else (),
                _about=[owner.name, *(pin.target for pin in pins)],
                _explains_about=dict.fromkeys(FRAMEWORK_FAILURES, tuple(x.target for x in pins)),
            )

    def _wrong_python(self) -> Iterator[Finding]:
        version = self._python.version.rstrip("+")
        for package in (x for x in self._packages if self._scope.is_framework(x.name)):
            with suppress(InvalidSpecifier):
                if not SpecifierSet(package._requires_python).contains(version, prereleases=True):
                    yield Finding(
                        "python-mismatch",
                        "error",
                        f"{package} in {package.site} needs Python{package._requires_python}, but "
                        f"this is {version}.",
                        "Check PYTHONPATH for another Python's packages, or install it again.",
                        command=self._installer(package).install(package.name, upgrade=True),
                        explains=_CONSEQUENCES,
                        _about=[package.name],
                    )


def _at_most(pin: Pin, target: Package) -> Pin:
    return Pin(pin.owner, pin.target, SpecifierSet(f"<={target.version.public}"))


def _is_within_jax(pin: Pin) -> bool:
    return bool(JAX_FAMILY.fullmatch(pin.owner.name) and JAX_FAMILY.fullmatch(pin.target))

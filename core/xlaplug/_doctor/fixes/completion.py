"""Completes an install command, so that it changes something and leaves no package broken.

pip and uv follow only the requirements of the packages that a command names. Every other
package's requirement must therefore be written into the command, or that package must move too.
"""

import re
from collections.abc import Mapping, Sequence

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from xlaplug._doctor.fixes import releases
from xlaplug._doctor.fixes.families import keep_together, ties_to_dependencies
from xlaplug._doctor.fixes.plan import CannotWorkError, NothingToDoError, Plan
from xlaplug._doctor.pins import Pin, Scope, narrows, sample_versions
from xlaplug.checks._finding import some_of
from xlaplug.checks._installer import installer_of, pinned
from xlaplug.checks._packages import Package

# A package with more limits than this is named itself, which keeps the command short.
_MAX_LIMITS_WRITTEN = 3


def complete(plan: Plan, pins: Sequence[Pin], scope: Scope) -> None:
    """Add to `plan` what it needs. Raises CannotWorkError if nothing would make it work."""
    # Conda's solver protects the packages that conda installed.
    holding = [
        pin
        for pin in pins
        if plan.installed(pin.owner.name)
        if not (plan.tool == "conda" == installer_of(pin.owner))
    ]
    moved: dict[str, Pin] = {}
    while True:
        keep_together(plan, pins)
        changes = plan.changes()
        _check_possible(plan, changes, scope)
        limits, blocking = _limits(plan, changes, holding, scope)
        if not blocking:
            break
        name, versions = blocking.owner.name, changes[blocking.target]
        if name in moved:
            raise CannotWorkError(f"it would need {blocking.target}{versions}, but {blocking}")
        _move_owner(plan, blocking, versions & limits.get(blocking.target, ""))
        moved[name] = blocking
    for name, versions in limits.items():
        plan.add(f"{name}{versions}")
    keep_together(plan, pins)
    _hold_dependencies(plan, changes, holding, scope)
    if moved:
        reasons = some_of(map(str, moved.values()), 3)
        plan.remarks.append(f"The command may also replace {some_of(moved)}, since {reasons}.")


def check_from_index(package: Package, scope: Scope) -> None:
    """A package of the same name on the index may be a stranger's, and must not replace it."""
    if not _is_on_index(package, scope):
        raise CannotWorkError(f"{package} would have to change, and it did not come from an index")


def _is_on_index(package: Package, scope: Scope) -> bool:
    # Conda's packages keep the record of the folder that they were built in.
    origin = installer_of(package) != "conda" and package._read("direct_url.json")
    return not origin or (scope.includes(package.name) and "archive_info" in origin)


def _is_condas(plan: Plan, package: Package) -> bool:
    """pip and uv would overwrite conda's files, or fail halfway for lack of a record."""
    return plan.tool != "conda" and package._read("INSTALLER").strip() == "conda"


def _check_possible(plan: Plan, changes: Mapping[str, SpecifierSet], scope: Scope) -> None:
    for name, versions in changes.items():
        if not plan.may_exist(name, versions):
            python = plan.packages.python.version
            raise CannotWorkError(f"{name}{versions} does not exist for Python {python}")
        if package := plan.installed(name):
            check_from_index(package, scope)
            if _is_condas(plan, package):
                raise CannotWorkError(f"{package} would have to change, and conda installed it")
    if changes or plan.unparsed or plan.has_unknown_extra():
        return
    present = [package for name in plan.named if (package := plan.installed(name))]
    if not plan.is_upgrade:
        raise NothingToDoError(f"what it would install is there already: {some_of(present)}")
    python = plan.packages.python.version
    has_ended = not all(releases.is_newest(x.name, x.version) for x in present)
    raise NothingToDoError(
        f"no release after {some_of(present)} is known" + f" for Python {python}" * has_ended
    )


def _limits(
    plan: Plan, changes: Mapping[str, SpecifierSet], pins: Sequence[Pin], scope: Scope
) -> tuple[dict[str, SpecifierSet], Pin | None]:
    """Return the bounds that the packages which stay put on the changes, or a pin that cannot."""
    limits: dict[str, SpecifierSet] = {}
    for pin in (x for x in pins if x.target in changes and x.owner.name not in changes):
        versions = changes[pin.target] & limits.get(pin.target, "")
        current = plan.installed(pin.target)
        if plan.may_exist(pin.target, versions & pin.versions):
            if bounds := [str(bound) for bound in pin.versions if narrows(bound, versions)]:
                can_move = "conda" not in (plan.tool, installer_of(pin.owner))
                can_move = can_move and _is_on_index(pin.owner, scope)
                is_free = can_move and pin.owner.name not in plan.named
                if is_free and _may_be_empty(versions & pin.versions):
                    return limits, pin
                limits[pin.target] = limits.get(pin.target, SpecifierSet()) & ",".join(bounds)
        # A requirement that is unmet already has a finding of its own.
        elif not current or pin.allows(current.version) or pin.owner.name in plan.named:
            return limits, pin
    return limits, None


def _may_be_empty(versions: SpecifierSet) -> bool:
    """A range such as >1.26.4,<1.27 holds a release only if 1.26.4 was not the last of its line."""
    released = [x.version for x in versions if x.operator in (">=", "<=", "~=", "==")]
    above = [Version(x.version) for x in versions if x.operator == ">"]
    released += [f"{x.major}.{x.minor + 1}" if x.release[1:] else str(x.major + 1) for x in above]
    return bool(above) and not any(versions.contains(x.removesuffix(".*"), True) for x in released)


def _move_owner(plan: Plan, pin: Pin, versions: SpecifierSet) -> None:
    """Let the installer choose a later or an earlier release of the package that is in the way."""
    name, release = pin.owner.name, pin.owner.version.public
    if plan.may_exist(pin.target, versions & pin.versions):
        plan.add(f"{name}>={release}")
        plan.loose.add(name)
        return
    samples = sample_versions([versions, pin.versions])
    wanted = max(x for x in samples if versions.contains(x, True))
    direction = f"{'>' if any(x < wanted for x in samples if pin.allows(x)) else '<'}{release}"
    allowed = plan.named[name].specifier if name in plan.named else SpecifierSet()
    if plan.tool == "conda" or not plan.may_exist(name, allowed & direction):
        raise CannotWorkError(f"it would need {pin.target}{versions}, but {pin}")
    plan.add(name + direction)


def _hold_dependencies(
    plan: Plan, changes: Mapping[str, SpecifierSet], pins: Sequence[Pin], scope: Scope
) -> None:
    """A new release may need later dependencies, so write the others' upper limits on those."""
    at_risk = plan.dependencies(set(changes))
    # What a new plugin needs is not known yet, but it is among the runtimes.
    if any(scope.is_framework(name) and not plan.installed(name) for name in changes):
        related = (x.name for x in plan.packages if scope.includes(x.name))
        at_risk |= {name for name in related if not scope.is_framework(name)}
    for package in filter(None, map(plan.installed, sorted(at_risk - changes.keys()))):
        if plan.tool != "conda" and (_is_condas(plan, package) or not _is_on_index(package, scope)):
            plan.add(pinned(package))
            at_risk.remove(package.name)
    by_owner: dict[Package, list[str]] = {}
    pins = [*pins, *ties_to_dependencies(plan, at_risk, pins)]
    for pin in (x for x in pins if x.target in at_risk - changes.keys()):
        current = plan.installed(pin.target)
        # A dependency that is built for NumPy 1 is usually replaced by the same command.
        if pin.because and pin.owner.name in at_risk:
            continue
        if current and pin.allows(current.version) and pin.owner.name not in plan.named:
            upper = [str(x) for x in pin.versions if re.match(r"<|==|~=", x.operator)]
            by_owner.setdefault(pin.owner, []).extend(f"{pin.target}{bound}" for bound in upper)
    for owner, limits in by_owner.items():
        # The new release may no longer need this dependency, and the installer would ignore it.
        if limits and owner.name in at_risk and _is_on_index(owner, scope):
            plan.add(owner.name)
            continue
        is_short = len(limits) <= _MAX_LIMITS_WRITTEN or not scope.is_framework(owner.name)
        for requirement in limits if is_short else [pinned(owner)]:
            plan.add(requirement)
    if kept := [x.name for x, limits in by_owner.items() if limits and x.name not in at_risk]:
        plan.remarks.append(f"The command keeps to the requirements of {some_of(kept)}.")

"""Moves the packages that are released together as one, which no metadata tells an installer."""

from collections.abc import Sequence

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from xlaplug._doctor.fixes import releases
from xlaplug._doctor.fixes.plan import CannotWorkError, Plan, requirements_of
from xlaplug._doctor.pins import BUILT_WITH_JAXLIB, Pin, torch_for
from xlaplug.checks._installer import installer_of
from xlaplug.checks._packages import Package


def keep_together(plan: Plan, pins: Sequence[Pin]) -> None:
    _leave_old_releases(plan)
    # Conda's packages declare these ties, and its solver follows them.
    if plan.tool != "conda":
        _skip_absent_jax(plan)
        _move_jax(plan, pins)
        _move_torch(plan)
    _limit_dependencies(plan)


def ties_to_dependencies(plan: Plan, at_risk: set[str], pins: Sequence[Pin]) -> list[Pin]:
    """Return undeclared limits on packages that the installer may replace without being asked.

    If JAX is among those, it is added with its extras, so that its plugin follows it.
    """
    jax, xla, ties = plan.installed("jax"), plan.installed("torch-xla"), []
    may_pull_jax = "jax" in at_risk and not any(map(_is_jax, plan.named)) and plan.tool != "conda"
    if jax and may_pull_jax and (extras := _extras_in_use(plan, jax, pins)):
        plan.add(f"jax[{','.join(extras)}]")
    if xla:
        ties.append(Pin(xla, "torch", torch_for(xla.version)))
    for owner, old, limit in releases.UNDECLARED_LIMITS if "jax" not in at_risk else ():
        if (package := plan.installed(owner)) and package.version in SpecifierSet(old):
            ties.append(Pin(package, _name(limit), Requirement(limit).specifier))
    return ties


def _is_jax(name: str) -> bool:
    return name in ("jax", "jaxlib") or bool(BUILT_WITH_JAXLIB.fullmatch(name))


def _is_exact(versions: SpecifierSet) -> bool:
    return any(bound.operator == "==" for bound in versions)


def _with_jaxlib(versions: SpecifierSet) -> SpecifierSet:
    """Return the versions of jaxlib and of the plugins that go with these versions of JAX."""
    release = releases.JAXLIB_OF.get(str(versions).removeprefix("=="))
    return SpecifierSet(f"=={release}") if release else versions


def _skip_absent_jax(plan: Plan) -> None:
    """Go to a later release of JAX if a part of the wanted one cannot be installed."""
    wanted = {name: versions for name, versions in plan.changes().items() if _is_jax(name)}
    if need := plan.named.get("jax"):
        plugins = (f"jax-{extra}-plugin" for extra in need.extras)
        absent = (x for x in plugins if releases.is_known(x) and not plan.installed(x))
        wanted |= dict.fromkeys(absent, _with_jaxlib(need.specifier))
    lacking = [name for name, versions in wanted.items() if not plan.may_exist(name, versions)]
    if not lacking:
        return
    python, jax = plan.packages.python.version, plan.installed("jax")
    problem = f"{lacking[0]}{wanted[lacking[0]]} does not exist for Python {python}"
    later = SpecifierSet(f">{jax.version.public}" if jax else "")
    is_pinned = _is_exact(wanted[lacking[0]]) or not plan.installed(lacking[0])
    if not (jax and is_pinned and all(plan.may_exist(name, later) for name in ("jax", *wanted))):
        raise CannotWorkError(problem)
    plan.add("jax")
    for name in filter(_is_jax, plan.named):
        plan.named[name].specifier = later
    plan.remarks.append(f"The command takes a later JAX instead, since {problem}.")


def _move_jax(plan: Plan, pins: Sequence[Pin]) -> None:
    changes = plan.changes()
    moved = [x for x in plan.named if _is_jax(x) and x in changes and plan.installed(x)]
    if not moved:
        return
    leader = plan.named["jax" if "jax" in moved else moved[0]]
    for package in (x for x in plan.packages if _is_jax(x.name) and plan.installed(x.name)):
        own = plan.named.get(package.name)
        versions = leader.specifier if package.name == "jax" else _with_jaxlib(leader.specifier)
        is_left_behind = plan.is_upgrade or not versions.contains(package.version, True)
        if installer_of(package) == "conda" and not own:
            continue
        if is_left_behind and not (own and _is_exact(own.specifier)):
            plan.add(f"{package.name}{versions}", upgrade=plan.is_upgrade)
    jax = plan.installed("jax")
    if jax and "jax" in plan.changes() and "jax" in plan.named and not plan.named["jax"].extras:
        plan.named["jax"].extras = _extras_in_use(plan, jax, pins)


def _extras_in_use(plan: Plan, jax: Package, pins: Sequence[Pin]) -> set[str]:
    """Return the extras that make the installer bring the plugins to JAX's new release."""
    extras = set()
    for pin in (x for x in pins if x.owner is jax and x.extra and plan.installed(x.target)):
        if not BUILT_WITH_JAXLIB.fullmatch(pin.target):
            # Old releases list a plugin's runtime here too, under extras that are gone today.
            extras |= {pin.extra} if pin.extra and pin.extra in pin.target else set()
            continue
        # One extra brings the plugin with its runtime's wheels, and another brings it without.
        has_runtime = any(x.owner.name == pin.target and x.extra for x in pins)
        choices = [
            (bool(need.extras) != has_runtime, len(extra), extra)
            for need, extra in requirements_of(jax)
            if need.name == pin.target and extra and extra.startswith(pin.target.split("-")[1])
        ]
        extras |= {min(choices)[2]} if choices else set()
    # An old jaxlib has its plugin built in, and a label such as +cuda12.cudnn89.
    jaxlib = plan.installed("jaxlib")
    label = (jaxlib.version.local or "").partition(".")[0] if jaxlib else ""
    return extras | ({label} if releases.is_known(f"jax-{label}-plugin") else set())


def _move_torch(plan: Plan) -> None:
    changes, xla = plan.changes(), plan.installed("torch-xla")
    if not xla or not changes.keys() & {"torch", "torch-xla"}:
        return
    for name in ("torch", "torch-xla"):
        plan.add(name)
    torch_versions, own = plan.named["torch"].specifier, plan.named["torch-xla"]
    exact = [bound.version for bound in own.specifier if bound.operator == "=="]
    newest = releases.newest("torch-xla", own.specifier, plan.packages.python.version)
    choices = [str(newest)] if newest else []
    choices.insert(len(choices) * plan.is_upgrade, str(xla.version))
    for release in exact or [x for x in choices if own.specifier.contains(x, True)]:
        same = SpecifierSet(f"=={'.'.join(release.split('.')[:2])}.*")
        if plan.may_exist("torch", torch_versions & same):
            own.specifier = SpecifierSet(f"=={release}")
            plan.add(f"torch{same}")
            return
    raise CannotWorkError(f"no known release of torch-xla goes with torch{torch_versions}")


def _leave_old_releases(plan: Plan) -> None:
    """Upgrade an old release if the command brings a dependency that it cannot work with."""
    changes = plan.changes()
    for owner, old, limit in releases.UNDECLARED_LIMITS:
        package, need = plan.installed(owner), Requirement(limit)
        is_old = package and package.version in SpecifierSet(old) and owner not in changes
        wanted = changes.get(need.name)
        if is_old and wanted and not plan.may_exist("", wanted & need.specifier):
            plan.add(f"{owner}>={old[1:]}")


def _limit_dependencies(plan: Plan) -> None:
    """Add the limits that an old release needs, if the command touches it or what it limits."""
    changes = plan.changes()
    involved = {x for owner, _, limit in releases.UNDECLARED_LIMITS for x in (owner, _name(limit))}
    for owner, old, limit in releases.UNDECLARED_LIMITS if involved & changes.keys() else ():
        package, need = plan.installed(owner), Requirement(limit)
        if owner in changes:
            stays_old = not plan.may_exist(owner, changes[owner] & f">={old[1:]}")
        else:
            stays_old = bool(package and package.version in SpecifierSet(old))
        present = plan.installed(need.name)
        is_met = present and present.version in need.specifier and need.name not in changes
        if stays_old and present and not is_met:
            plan.add(limit)


def _name(requirement: str) -> str:
    return Requirement(requirement).name

"""Explains a module or a name that an import did not find."""

import sys
from collections.abc import Iterator

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from xlaplug._base.upstream import Upstream
from xlaplug._doctor.frameworks import history
from xlaplug._doctor.frameworks.failure import Cause, Failure
from xlaplug._doctor.frameworks.owners import PACKAGE_OF_MODULE, Owners
from xlaplug._doctor.pins import JAX_FAMILY, torch_for
from xlaplug.checks._packages import Package

_OPTIONAL_IN_PYTHON = ("_bz2", "_ctypes", "_lzma", "_sqlite3", "_ssl", "zlib")


def missing_names(failure: Failure, owners: Owners) -> Iterator[Cause]:
    for raised in failure.chain:
        if not (name := missed_name(raised.text)):
            continue
        provider, users = owners.of_module(name), owners.of_frames(raised.frames)
        user = next((package for package in users if package is not provider), None)
        top = name.partition(".")[0]
        if name in _OPTIONAL_IN_PYTHON:
            fix = "Use another build of Python, or build it again with that library's headers."
            yield Cause(f"This Python was built without its module {name}.", fix)
        elif user and f"{name}.".startswith(history.GONE_FROM_PYTHON):
            message = f"{user} uses {name}, which Python {owners.python.version} no longer has."
            fix = f"Use an older Python, or upgrade {user.name}:"
            yield Cause(message, fix, owners.upgrade(user), [user.name])
        elif user and top in sys.stdlib_module_names and top not in PACKAGE_OF_MODULE:
            message = f"{user} uses {name}, which Python {owners.python.version} does not have."
            yield Cause(message, f"Use a Python that {user} supports.", about=[user.name])
        elif provider and (_has_lost(provider, name) or name == top):
            yield _lost(name, provider, user, owners)
        elif provider and user:
            yield name_mismatch(name, user, provider, owners, raised.text)
        elif provider and name.startswith("jaxlib.") and (jax := owners.packages.get("jax")):
            yield _within_jax(f"{provider} lacks {name}", jax, provider, owners)
        elif not provider and Upstream.NO_MODULE.search(raised.text):
            yield _not_installed(name, user, owners)


def namespace_package(failure: Failure, owners: Owners) -> Iterator[Cause]:
    """Recent wheels leave out an __init__.py that older code uses to find their folder."""
    match = Upstream.FILE_OF_MODULE_IS_NONE.search(failure.traceback)
    if match and (users := owners.of_frames(failure.frames)):
        message = (
            f"{users[0]} reads {match[1]}.__file__, which is None, since the installed {match[1]} "
            "is a namespace package without an __init__.py."
        )
        yield Cause(message, f"Upgrade {users[0].name}:", owners.upgrade(users[0]), [users[0].name])


def missed_name(text: str) -> str | None:
    """Return the full name of what an exception says is missing."""
    if match := Upstream.NO_MODULE.search(text):
        return match[1]
    if match := Upstream.NO_ATTRIBUTE.search(text):
        return f"{match[1]}.{match[2]}"
    if match := Upstream.CANNOT_IMPORT_NAME.search(text):
        return f"{match[2]}.{match[1]}"
    if match := Upstream.NAME_WAS_REMOVED.search(text):
        top, _, rest = match[1].partition(".")
        return f"{ {'np': 'numpy', 'jnp': 'jax.numpy'}.get(top, top) }.{rest}"
    if match := Upstream.OBJECT_LACKS_ATTRIBUTE.search(text):
        return history.full_name(f"{match[1].lower()}.{match[2]}")
    return None


def _has_lost(package: Package, module: str) -> bool:
    stem = module.replace(".", "/")
    recorded = [x for x in package.files if x.startswith((f"{stem}.", f"{stem}/__init__.py"))]
    return bool(recorded) and not any((package.site / name).exists() for name in recorded)


def _lost(module: str, package: Package, user: Package | None, owners: Owners) -> Cause:
    about = [x.name for x in (package, user) if x]
    if release := history.removed_in(module, package.version):
        message = f"{user or 'It'} imports {module}, which {package} no longer has."
        command = owners.install(package.name, f"{package.name}<{release}")
        return Cause(message, "Go back to a release that has it:", command, about)
    message = f"{package} is recorded in {package.site}, but its module {module} is not there."
    return Cause(message, "Restore its files:", owners.reinstall(package), about)


def _not_installed(module: str, user: Package | None, owners: Owners) -> Cause:
    top = module.partition(".")[0]
    name = PACKAGE_OF_MODULE.get(top, canonicalize_name(top))
    declared = [r for r, _ in user.requirements(name.__eq__)] if user else []
    message = f"{user or 'It'} imports {module}, which no installed package provides."
    about = [name, *([user.name] if user else [])]
    if user and (user.name, name) == ("jax", "jaxlib"):
        wanted = f"jaxlib<={user.version.public}"
    elif user and (user.name, name) == ("torch-xla", "torch"):
        wanted = _torch_for(user)
    elif declared:
        wanted = f"{name}{declared[0].specifier}"
    elif top in PACKAGE_OF_MODULE:
        release = history.removed_in(top)
        wanted = f"{name}<{release}" if release else name
    else:
        fix = f"Install the package that provides {top}. The doctor does not know its name."
        return Cause(message, fix, about=about)
    if wanted == "torch" and (torch_xla := owners.packages.get("torch-xla")):
        wanted = _torch_for(torch_xla)
    command = owners.install(user.name if user else name, wanted)
    return Cause(message, f"Install {name}:", command, about)


def _torch_for(torch_xla: Package) -> str:
    return f"torch{torch_for(torch_xla.version)}"


def name_mismatch(
    name: str, user: Package, provider: Package, owners: Owners, error: str = ""
) -> Cause:
    """`user` needs `name` from `provider`. The `error` may say which release removed it."""
    about, uses = [user.name, provider.name], f"{user} uses {name}"
    if JAX_FAMILY.fullmatch(user.name) and JAX_FAMILY.fullmatch(provider.name):
        return _within_jax(f"{uses}, which {provider} lacks", user, provider, owners)
    if (user.name, provider.name) == ("torch-xla", "torch"):
        return torch_mismatch(f"{uses}, which {provider} lacks.", user, provider, owners)
    stated = Upstream.NAME_WAS_REMOVED.search(error)
    if release := (stated and stated[2]) or history.removed_in(name, provider.version):
        message = f"{uses}, which {provider.name} removed in {release}, so {provider} is too new."
        older = _with_jaxlib(provider, f"<{release}")
        # An old JAX is often pinned on purpose, but a library on top of it is simply out of date.
        if provider.name in ("jax", "jaxlib") and user.name not in history.NO_LONGER_RELEASED:
            fix = f"Install {older[0]}, or upgrade {user.name}:"
            return Cause(message, fix, owners.upgrade(user), about)
        fix = f"Use a release of {user.name} that does without it, or go back:"
        return Cause(message, fix, owners.install(provider.name, *older), about)
    if unmet := unmet_requirement(user, provider):
        message = f"{uses}, which {provider} lacks. It needs {provider.name}{unmet.specifier}."
        wanted = _with_jaxlib(provider, str(unmet.specifier))
        return Cause(message, "Install that:", owners.install(provider.name, *wanted), about)
    if release := history.added_in(name, provider.version):
        message = f"{uses}, which {provider.name} added in {release}, so {provider} is too old."
        command = owners.install(provider.name, *_with_jaxlib(provider, f">={release}"))
        return Cause(message, f"Upgrade {provider.name}:", command, about)
    if provider.name in history.ONLY_GAINS_NAMES:
        message = f"{uses}, so {provider} is too old."
        return Cause(message, f"Upgrade {provider.name}:", owners.upgrade(provider), about)
    message = (
        f"{uses}, which {provider} lacks. It was written for another release of {provider.name}."
    )
    fix = "Install releases of both from the same time, such as the latest:"
    return Cause(message, fix, owners.upgrade(user, provider), about)


def unmet_requirement(user: Package, provider: Package) -> Requirement | None:
    declared = (r for r, extra in user.requirements(provider.name.__eq__) if not extra)
    release = Version(provider.version.base_version)
    return next((r for r in declared if not r.specifier.contains(release)), None)


def torch_mismatch(message: str, torch_xla: Package, torch: Package, owners: Owners) -> Cause:
    about = [torch_xla.name, torch.name]
    if torch.version.release[:2] != torch_xla.version.release[:2]:
        command = owners.install("torch", _torch_for(torch_xla))
        return Cause(message, "Install the release of torch that it was built for:", command, about)
    message += " Their releases agree, so it was built against another build of that torch."
    fix = "Install both from the same index and the same day, or build torch_xla for this torch."
    return Cause(message, fix, about=about)


def _within_jax(message: str, user: Package, provider: Package, owners: Owners) -> Cause:
    about = [user.name, provider.name]
    if user.version.release == provider.version.release:
        message += ", although their releases agree. Files of another release are mixed in."
        return Cause(message, "Restore their files:", owners.reinstall(user, provider), about)
    anchor = owners.packages.get("jax") or provider
    wanted = [f"{name}=={anchor.version.public}" for name in about]
    fix = f"Bring both to the release of {anchor}:"
    return Cause(f"{message}.", fix, owners.install(anchor.name, *wanted), about)


def _with_jaxlib(package: Package, versions: str) -> list[str]:
    names = ("jax", "jaxlib") if package.name in ("jax", "jaxlib") else (package.name,)
    return [f"{name}{versions}" for name in names]

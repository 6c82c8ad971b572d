"""Explains compiled or generated code that was made for another release of a package."""

from collections.abc import Iterator

from packaging.version import Version

from xlaplug._base.upstream import Upstream
from xlaplug._doctor.frameworks import history
from xlaplug._doctor.frameworks.failure import Cause, Failure, frames_in
from xlaplug._doctor.frameworks.missing_names import missed_name
from xlaplug._doctor.frameworks.owners import Owners
from xlaplug.checks._packages import Package


def numpy_abi(failure: Failure, owners: Owners) -> Iterator[Cause]:
    text = f"{failure.log}\n{failure.text}"
    numpy = None if misses_another_name(failure) else owners.packages.get("numpy")
    newer, for_1 = Upstream.NUMPY_API_TOO_NEW.search(text), Upstream.BUILT_FOR_NUMPY_1.search(text)
    if not numpy or not (newer or for_1 or Upstream.NUMPY_ABI_DIFFERS.search(text)):
        return
    # NumPy prints the stack of the import that it refuses, which the importer may then survive.
    printed = Upstream.NUMPY_1_STACK.search(failure.log)
    frames = frames_in(printed[1]) if printed else failure.frames
    built = next((x for x in owners.of_frames(frames) if x is not numpy), None)
    if not built or built.name == "jax":
        built = owners.packages.get("jaxlib") or built
    if not built:
        return
    about = [built.name, "numpy"]
    if numpy.version.major >= 2 and not newer:
        message = f"{built} was built for NumPy 1, but {numpy} is installed."
        # No single upgrade can work while another package needs NumPy 1.
        if built.name in history.SUPPORTS_NUMPY_2 or _needs_numpy_1(owners):
            fix = f"Upgrade {built.name}, or go back to NumPy 1:"
            yield Cause(message, fix, owners.install("numpy", "numpy<2"), about)
        else:
            fix = f"Go back to numpy<2, or upgrade {built.name}:"
            yield Cause(message, fix, owners.upgrade(built), about)
        return
    release = history.NUMPY_OF_API.get(int(newer[1], 16)) if newer else None
    built_for = f"NumPy {release} or later" if release else "a later NumPy"
    message = f"{built} was built for {built_for}, but {numpy} is installed."
    old = _needs_numpy_1(owners)
    if old and old is not built and Version(release or "2").major >= 2:
        message += f" {old} does not work with NumPy 2."
        command = owners.install(built.name, f"{built.name}<{built.version.public}", "numpy<2")
        yield Cause(message, "Go back to a release of it for NumPy 1:", command, about)
    else:
        wanted = f"numpy>={release}" if release else f"numpy>{numpy.version.public}"
        command = owners.install("numpy", wanted + ",<2" * bool(old))
        yield Cause(message, "Upgrade NumPy:", command, about)


def misses_another_name(failure: Failure) -> bool:
    """torch survives the wrong NumPy with a warning, and may then fail for another reason."""
    names = [name for raised in failure.chain if (name := missed_name(raised.text))]
    return bool(names) and not any(name.startswith("numpy") for name in names)


def _needs_numpy_1(owners: Owners) -> Package | None:
    for name, release in history.SUPPORTS_NUMPY_2.items():
        if (package := owners.packages.get(name)) and package.version < Version(release):
            return package
    return None


def protobuf(failure: Failure, owners: Owners) -> Iterator[Cause]:
    too_old = Upstream.PROTOBUF_CODE_TOO_OLD.search(failure.text)
    too_new = Upstream.PROTOBUF_CODE_TOO_NEW.search(failure.text)
    if not (too_old or too_new) or not (runtime := owners.packages.get("protobuf")):
        return
    user = next((x for x in owners.of_frames(failure.frames) if x is not runtime), None)
    release = too_new[1] if too_new else "3.20 or earlier"
    message = f"{user or 'It'} has code that was generated for protobuf {release}, not {runtime}."
    wanted = "protobuf<3.21"
    if too_new:
        is_newer = Version(release) > runtime.version
        wanted = f"protobuf>={release}" if is_newer else f"protobuf~={release}"
    about = [package.name for package in (runtime, user) if package]
    yield Cause(message, "Install that protobuf:", owners.install("protobuf", wanted), about)


def stated_minimum(failure: Failure, owners: Owners) -> Iterator[Cause]:
    """JAX checks the versions of some packages itself, whatever its metadata declares."""
    match, jax = Upstream.JAXLIB_TOO_OLD.search(failure.text), owners.packages.get("jax")
    if match and jax:
        command = owners.install("jaxlib", f"jaxlib>={match[1]},<={jax.version.public}")
        message = f"{jax} needs jaxlib {match[1]} or later."
        yield Cause(message, "Upgrade jaxlib:", command, ["jax", "jaxlib"])
    elif (match := Upstream.STATED_MINIMUM.search(failure.text)) and (
        old := owners.of_module(match[1])
    ):
        command = owners.install(old.name, f"{old.name}>={match[2]}")
        yield Cause(f"{old} is too old for {jax}.", "Upgrade it:", command, ["jax", old.name])

"""Explains an extension module or a library that the real loader refused, or that crashed."""

import os
import re
import signal
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from xlaplug._base.upstream import Upstream
from xlaplug._doctor.frameworks import history
from xlaplug._doctor.frameworks.failure import Cause, Failure
from xlaplug._doctor.frameworks.missing_names import missed_name
from xlaplug._doctor.frameworks.owners import Owners
from xlaplug._doctor.frameworks.shadowing import is_on_python_path
from xlaplug._doctor.frameworks.symbols import undefined_symbol
from xlaplug.checks import shell
from xlaplug.checks._finding import Finding
from xlaplug.checks._linking import Linking
from xlaplug.checks._loader import Loader
from xlaplug.checks._packages import Package

_Item = TypeVar("_Item")
_EXTENSION_TAG = re.compile(r"\.cpython-(\d)(\d+)[a-z]*-(\w+)(?:-linux-\w+)?\.so$")


def loader_errors(failure: Failure, owners: Owners) -> Iterator[Cause]:
    """The real loader names one fault. The simulation adds the others, and the better copies."""
    text = failure.text
    if not Upstream.LOADER_ERROR.search(text):
        return
    refused = [path for path, error in failure.refused.items() if error.strip() in text]
    opened = Path(refused[0]) if refused and os.path.isabs(refused[0]) else None
    owner = (opened and owners.of_file(opened)) or _first(owners.of_frames(failure.frames))
    loader = Loader(owners.python)
    loader._assume_loaded(failure.mapped, failure.loaded)
    if opened:
        loader.load(opened)
    linking = Linking(loader, owners.packages, str(owner or opened or "it"))
    about = [owner.name] if owner else []

    if match := Upstream.STATIC_TLS.search(text):
        found = loader.find(match[1], _first(loader.libraries))
        message = f"{match[1]} needs thread-local storage, and earlier libraries have used it up."
        command = shell.prepend("LD_PRELOAD", [found.path if found else match[1]])
        yield Cause(message, "Load it first:", command, is_certain=True)
    elif match := Upstream.EXECUTABLE_STACK.search(text):
        message = f"{match[1]} asks for an executable stack, which glibc 2.41 and later refuse."
        fix = "Set GLIBC_TUNABLES=glibc.rtld.execstack=2, or use a later build."
        yield Cause(message, fix, owners.upgrade(owner) if owner else "", about)
    elif match := Upstream.CANNOT_MAP.search(text):
        yield _cannot_map(match[1], opened)
    elif match := Upstream.VERSION_NOT_FOUND.search(text):
        outdated, needer = loader._at(match[1]), loader._at(match[3])
        lacking = linking._too_old() or [linking._lacks_versions(outdated, {match[2]: needer})]
        yield from (_as_cause(finding, about) for finding in lacking)
    elif match := Upstream.UNDEFINED_SYMBOL.search(text):
        library = loader._at(match[1])
        if match[2].startswith(("Py", "_Py")):
            yield _for_another_python(library.path, "another Python", owners)
        else:
            if provider := Upstream.SYMBOL_PROVIDER.search(text):
                loader.load(provider[1], library)
            named = provider[1] if provider else library._elf.undefined.get(match[2])
            user = owners.of_file(library.path) or owner
            yield undefined_symbol(match[2], library, user, named, linking, owners)
    elif unusable := list(linking._unusable()):
        yield from (_as_cause(finding, about) for finding in unusable)
    elif match := Upstream.LIBRARY_NOT_FOUND.search(text):
        if match[1] not in loader._missing:
            needer = loader._at(opened or _first([x.path for x in failure.frames[-1:]]) or "Python")
            loader._record_missing(match[1], needer)
        yield _missing_libraries(linking, list(loader._missing), opened, owner, owners)


def _missing_libraries(
    linking: Linking, names: list[str], opened: Path | None, owner: Package | None, owners: Owners
) -> Cause:
    (finding,) = linking._missing()
    about = [owner.name] if owner else []
    python = next(filter(None, (re.match(r"libpython(\d\.\d+)", name) for name in names)), None)
    if opened and python and not owners.python.version.startswith(f"{python[1]}."):
        return _for_another_python(opened, f"Python {python[1]}", owners)
    on_disk = [name for name in names if any(x.name == name for x in linking.near(name))]
    if not (absent := [name for name in names if name not in on_disk]):
        return _as_cause(finding, about)
    fix, command = finding.fix, finding.command
    recorded = [x for x in owners.packages if any(f"/{n}," in x._read("RECORD") for n in absent)]
    if recorded:
        fix, command = "Restore the files that were installed:", owners.reinstall(*recorded)
    elif owner and (required := _requirements_with(absent, owner, owners)):
        fix = f"Install what {owner.name} asks for:"
        command = owners.install(owner.name, *required)
    elif absent[0].startswith(("libtorch", "libc10")) and (torch := owners.packages.get("torch")):
        fix = f"{torch} has no {absent[0]}. Install the build of torch that {owner} was made for."
        about += ["torch"]
    elif python:
        fix = (
            f"This Python has no shared library. Install it (libpython{python[1]} on Debian and "
            "Ubuntu), or use a Python that was built with --enable-shared."
        )
    elif source := history.source_of_library(absent[0]):
        fix = f"Install {source.debian} (the name on Debian and Ubuntu)."
        if source.conda and owners.python.is_conda:
            installer = owners.installer()
            installer.name = "conda"
            fix, command = "Install it into the environment:", installer.install(source.conda)
        elif source.pypi:
            fix, command = "Install it into the environment:", owners.install("", source.pypi)
        if command and command != finding.command:
            command += f" && {shell.prepend('LD_LIBRARY_PATH', [f'{owners.python.prefix}/lib'])}"
    return Cause(finding.message, fix, command, about, finding.id)


def _requirements_with(libraries: Sequence[str], owner: Package, owners: Owners) -> list[str]:
    """Return the unmet requirements of `owner`, if one is named after a missing library."""
    unmet = {}
    for requirement, extra in owner.requirements():
        found = owners.packages.get(requirement.name)
        if not extra and not (found and requirement.specifier.contains(found.version, True)):
            unmet[requirement.name] = f"{requirement.name}{requirement.specifier}"
    stems = [name.removeprefix("lib").partition(".")[0].lower() for name in libraries]
    # Such a package's name may spell out what the library abbreviates.
    is_named = any(stem[:4] in name for stem in stems for name in unmet)
    return list(unmet.values()) if is_named else []


def _cannot_map(name: str, opened: Path | None) -> Cause:
    if opened and os.statvfs(opened).f_flag & os.ST_NOEXEC:
        message = f"{opened} is on a file system that is mounted with noexec."
        return Cause(message, "Create the environment on another file system.", is_certain=True)
    fix = "Raise the limit on memory (see `ulimit -v`), and check that its mount allows programs."
    return Cause(f"The system refused to map {name} into memory.", fix)


def foreign_extensions(failure: Failure, owners: Owners) -> Iterator[Cause]:
    """Python does not see an extension whose name has the tag of another Python or processor."""
    missed = filter(None, (missed_name(raised.text) for raised in failure.chain))
    stems = [name.replace(".", "/") for name in missed]
    groups = [list(Path(x).glob(f"{stem}.*so")) for stem in stems for x in owners.python.path]
    if any("ImportError" in raised.text for raised in failure.chain):
        for package in owners.of_frames(failure.frames)[:1]:
            groups.append([package.site / x for x in package.files if _EXTENSION_TAG.search(x)])
    version, machine = owners.python.version.split(".")[:2], os.uname().machine
    for files in groups:
        tags = [_EXTENSION_TAG.search(file.name) for file in files]
        if tags and all(tag and [*tag.groups()] != [*version, machine] for tag in tags):
            assert tags[0]
            major, minor, processor = tags[0].groups()
            built_for = f"Python {major}.{minor}" + f" on {processor}" * (processor != machine)
            yield _for_another_python(files[0], built_for, owners)


def _for_another_python(path: Path, built_for: str, owners: Owners) -> Cause:
    this = f"Python {owners.python.version} on {os.uname().machine}"
    message, owner = f"{path} was built for {built_for}, but this is {this}.", owners.of_file(path)
    about = [owner.name] if owner else []
    entries = (Path(x) for x in owners.python.path if path.is_relative_to(x))
    if entry := next(filter(is_on_python_path, entries), None):
        fix = "Take the other Python's packages out of PYTHONPATH:"
        return Cause(message, fix, shell.remove_entry("PYTHONPATH", entry), about)
    command = owners.reinstall(owner) if owner else ""
    return Cause(message, "Install its build for this Python.", command, about)


def illegal_instruction(failure: Failure, owners: Owners) -> Iterator[Cause]:
    if failure.status == -signal.SIGILL or Upstream.NEEDS_AVX.search(failure.text):
        owner = owners.of_file(Path(failure.loading)) if failure.loading else None
        owner = owner or _first(owners.of_frames(failure.frames))
        yield Cause(
            f"{failure.loading or owner or 'It'} uses instructions that this processor lacks.",
            "In a virtual machine, pass the host's processor through; under emulation, use an "
            "image for the real processor. Otherwise build it from source on this machine.",
            about=[owner.name] if owner else [],
        )


def _as_cause(finding: Finding, about: Sequence[str]) -> Cause:
    return Cause(finding.message, finding.fix, finding.command, about, finding.id)


def _first(items: Sequence[_Item]) -> _Item | None:
    return items[0] if items else None

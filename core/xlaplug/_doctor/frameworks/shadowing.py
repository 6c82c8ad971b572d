"""Finds the user's own files and folders that Python imports in place of an installed module."""

import os
import sys
from collections.abc import Iterator, Mapping
from importlib.machinery import PathFinder
from pathlib import Path

from xlaplug._base import escaping
from xlaplug._doctor.frameworks.failure import Cause, Failure
from xlaplug._doctor.frameworks.missing_names import missed_name
from xlaplug._doctor.frameworks.owners import Owners
from xlaplug.checks import shell
from xlaplug.checks._finding import Finding
from xlaplug.checks._interpreter import pythonpath_folders

# Python has imported these before it puts the script's folder on its path.
_LOADED_AT_START = {"abc", "codecs", "encodings", "genericpath", "io", "os", "posixpath", "stat"}
_LOADED_AT_START |= {"site", "sitecustomize", "usercustomize"}


def hidden_modules(failure: Failure, owners: Owners) -> Iterator[Cause]:
    """Look at the modules in the traceback, and at the one that lacks a name."""
    missed = filter(None, (missed_name(raised.text) for raised in failure.chain))
    names = [name.partition(".")[0] for name in missed]
    names += [owners.module_at(frame.path) for frame in reversed(failure.frames)]
    nearest = names[:1]
    for name in filter(None, dict.fromkeys(names)):
        used, *hidden = owners.locations(name) or [Path()]
        source = used.parent if used.stem == "__init__" else used
        if not hidden or hidden[0].resolve() == used.resolve():
            continue
        message = f"`import {name}` loads {source}, which hides {hidden[0]}."
        is_installed = any(source.parent.glob("*.dist-info"))
        # People put an installed package first on purpose, so it must be the one that failed.
        if is_installed and name not in nearest:
            continue
        if source is used and not is_installed:
            yield Cause(message, "Rename that file.", _rename(source), [name], is_certain=True)
        elif is_on_python_path(source.parent):
            fix = "Take its folder out of PYTHONPATH:"
            command = shell.remove_entry("PYTHONPATH", source.parent)
            yield Cause(message, fix, command, [name], is_certain=not is_installed)
        elif source.parent == Path(owners.python.user_site) and owners.python.is_conda:
            fix = "Leave out the user's own packages:"
            yield Cause(message, fix, shell.export("PYTHONNOUSERSITE", 1), [name])


def is_on_python_path(folder: Path) -> bool:
    return os.path.realpath(folder) in pythonpath_folders()


def in_working_folder(framework: str, modules: Mapping[str, str]) -> Iterator[Finding]:
    """`modules` has the file of each module that the framework imported without that folder.

    The doctor runs no file of the user, but `python` and a script here would.
    """
    # The files of a package are imported under its name, where they hide nothing.
    if os.path.exists("__init__.py") or not os.access(".", os.R_OK):
        return
    here = {name.partition(".")[0] for name in os.listdir()}
    for name in sorted(here & modules.keys() - _LOADED_AT_START - {*sys.builtin_module_names}):
        spec = PathFinder.find_spec(name, [os.getcwd()])
        if spec and spec.origin and Path(spec.origin).resolve() != Path(modules[name]).resolve():
            source = Path(spec.origin).parent if spec.submodule_search_locations else spec.origin
            yield Finding(
                "module-shadowed",
                "warning",
                f"{source} hides {modules[name]} from a script in this folder, so "
                f"`import {framework}` would load it instead.",
                "Run your program from another folder, or rename that:",
                command=_rename(Path(source)),
            )


def _rename(path: Path) -> str:
    return escaping.join("mv", "-n", path, path.with_stem(f"{path.stem}_"))

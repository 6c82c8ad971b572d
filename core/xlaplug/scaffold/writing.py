import keyword
import os
import re
import shlex
import shutil
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import xlaplug
from xlaplug.checks.elf import read_elf
from xlaplug.conformance.registry import all_rules
from xlaplug.conformance.runner import STARTING_RULES, run_suite
from xlaplug.errors import AlreadyExistsError, FailedPreconditionError, InvalidArgumentError
from xlaplug.plugins.hooks import absolute_path
from xlaplug.plugins.selection import select
from xlaplug.tools.request import Request

_TEMPLATES = Path(__file__).with_name("templates")
# As a package it would hide, or be hidden by, what the plugin needs; as a platform it is JAX's.
_TAKEN = (
    "cpu cuda gpu rocm tpu library tests cloudpickle elftools jax jaxlib jax_plugins ml_dtypes "
    "numpy packaging pip psutil pytest rich scipy setuptools torch torch_xla typer xla_plugins "
    "xlaplug xlaplug_cli xlaplug_plugins"
)


def write_package(name: str, library: str | None, on_step: Callable[[str], None]) -> dict[str, Any]:
    """Into ./NAME. Without a library, the package has the C++ source of one."""
    module = _module_name(name)
    words = {
        "name": module,
        "Class": module.title().replace("_", "") + "Plugin",
        "NAME": module.upper(),
        "project": module.replace("_", "-"),
        "version": xlaplug.__version__,
    }
    folder = Path(name.strip())
    if os.path.lexists(folder):
        raise AlreadyExistsError(
            f"./{folder} exists already.", hint="Choose another name, or move it away."
        )
    if library is not None:
        words |= _about_library(absolute_path(library), on_step)
    files = dict(_render("native" if library is None else "library", words))
    try:
        folder.mkdir()
    except OSError as failure:
        raise _cannot_write(folder, failure) from None
    try:
        for path, text in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text, "utf-8", "surrogateescape")
    except OSError as failure:
        shutil.rmtree(folder, ignore_errors=True)
        raise _cannot_write(folder, failure) from None
    steps = [f"pip install {shlex.quote(f'./{folder}[test]')}", f"xlaplug check {module}"]
    return {
        "folder": str(folder.absolute()),
        "files": sorted(files),
        "next": [*steps, f"pytest {folder}"],
    }


def _module_name(name: str) -> str:
    module = name.strip().lower().replace("-", "_")
    if not re.fullmatch(r"[a-z](\w{0,48}[a-z0-9])?", module, re.ASCII) or keyword.iskeyword(module):
        raise InvalidArgumentError(
            f"{name!r} cannot name a package.",
            hint="Start with a letter, go on with letters, digits, '_' and '-', and avoid "
            "Python's keywords.",
        )
    if module in _TAKEN.split() or module in sys.stdlib_module_names:
        raise InvalidArgumentError(
            f"The name {module} is taken.", hint=f"Try one such as {module}_acme."
        )
    return module


def _about_library(library: Path, on_step: Callable[[str], None]) -> dict[str, str]:
    elf = read_elf(library)
    if elf.damage or "GetPjrtApi" not in elf.defined:
        raise InvalidArgumentError(
            f"{library} is no PJRT plugin: {elf.damage or 'it does not export GetPjrtApi'}.",
            hint="Give the path of the plugin's shared library.",
        )
    # A library that xlaplug knows brings its options along.
    options = [
        f"        Option({x.name!r}, {x.type.__name__}, {x.help!r}),\n"
        for x in select(library).resolver.schema.values()
    ]
    results = run_suite(Request(str(library)), all_rules(), {}, on_step)["results"]
    failures = [
        f"        {x['rule']!r}: {x['known'] or x['message']!r},\n"
        for x in results
        if x["verdict"] == "fail" and x["rule"] not in STARTING_RULES
    ]
    if failed := [x["rule"] for x in results if x["verdict"] == "fail"]:
        exception = ", except one that keeps it from starting" * (len(failures) < len(failed))
        warnings.warn(
            f"The library breaks {', '.join(failed)}; `xlaplug check` says how. These are listed "
            f"as known failures{exception}.",
            stacklevel=1,
        )
    example = '        # Option("lanes", int, "Lanes per chip.", minimum=1, env=["LANES"]),\n'
    return {
        "path": repr(str(library)),
        "file": repr(library.name),
        "failures": "".join(failures),
        "options": "".join(options) or example,
    }


def _render(kind: str, words: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    def read(path: Path) -> str:
        def fill(match: re.Match[str]) -> str:
            part = _TEMPLATES / kind / f"{match[1]}.part"
            return words[match[1]] if match[1] in words else read(part).rstrip("\n")

        return re.sub(r"@@(\w+)@@", fill, path.read_text("utf-8"))

    for root in (_TEMPLATES / "common", _TEMPLATES / kind):
        for path in root.rglob("*.in"):
            name = path.relative_to(root).with_suffix("").as_posix()
            yield name.replace("NAME", words["name"]), read(path)


def _cannot_write(folder: Path, failure: OSError) -> FailedPreconditionError:
    return FailedPreconditionError(
        f"Cannot write ./{folder}: {failure.strerror}.", hint="Try elsewhere."
    )

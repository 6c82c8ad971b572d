"""Writes a new plugin's package from the templates."""

import keyword
import os
import re
import shutil
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import xlaplug
from xlaplug._base import escaping
from xlaplug._base.elf import read_elf
from xlaplug._base.files import write_hint
from xlaplug._discovery.hooks import absolute_path
from xlaplug._discovery.request import Request
from xlaplug._discovery.selection import select
from xlaplug.conformance._registry import all_rules
from xlaplug.conformance._runner import STARTUP_RULES, run_suite
from xlaplug.errors import AlreadyExistsError, FailedPreconditionError, InvalidArgumentError

_TEMPLATES = Path(__file__).with_name("templates")
# These names would clash with a package that the plugin needs, or with one of JAX's platforms.
_RESERVED = (
    "cpu cuda gpu rocm tpu library tests cloudpickle elftools jax jaxlib jax_plugins ml_dtypes "
    "numpy packaging pip psutil pytest rich scipy setuptools torch torch_xla typer xla_plugins "
    "xlaplug xlaplug_cli xlaplug_plugins"
)


def write_package(
    name: str, library: str | None, on_step: Callable[[str], None], *, python: bool = False
) -> dict[str, Any]:
    """Write a package into ./NAME. Without `library`, it gets a backend in C++ or in Python."""
    module = _module_name(name)
    values = {
        "name": module,
        "Class": module.title().replace("_", "") + "Plugin",
        "Backend": module.title().replace("_", "") + "Backend",
        "NAME": module.upper(),
        "project": module.replace("_", "-"),
        "version": xlaplug.__version__,
    }
    folder = Path(name.strip())
    if os.path.lexists(folder):
        raise AlreadyExistsError(
            f"./{folder} already exists.", hint="Choose another name, or move it away."
        )
    if library is not None:
        values |= _inspect_library(absolute_path(library), on_step)
    kind = "library" if library is not None else "python" if python else "native"
    files = dict(_render(kind, values))
    try:
        with ExitStack() as on_failure:
            folder.mkdir()
            on_failure.callback(shutil.rmtree, folder, ignore_errors=True)
            for path, text in files.items():
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (folder / path).write_text(text, "utf-8", "surrogateescape")
            on_failure.pop_all()
    except OSError as failure:
        raise FailedPreconditionError(
            f"Cannot write ./{folder}: {failure.strerror}.",
            hint=write_hint(failure, "run the command in another folder"),
        ) from None
    steps = [escaping.join("pip", "install", f"./{folder}[test]"), f"xlaplug check {module}"]
    return {
        "folder": str(folder.absolute()),
        "files": sorted(files),
        "next": [*steps, f"pytest {folder}"],
    }


def _module_name(name: str) -> str:
    module = name.strip().lower().replace("-", "_")
    if not re.fullmatch(r"[a-z](\w{0,48}[a-z0-9])?", module, re.ASCII) or keyword.iskeyword(module):
        raise InvalidArgumentError(
            f"{name!r} is not a valid package name.",
            hint="Start with a letter, use only letters, digits, '_' and '-', and avoid keywords.",
        )
    if module in _RESERVED.split() or module in sys.stdlib_module_names:
        raise InvalidArgumentError(
            f"The name {module} is reserved.", hint=f"Choose another, such as {module}_acme."
        )
    return module


def _inspect_library(library: Path, on_step: Callable[[str], None]) -> dict[str, str]:
    elf = read_elf(library)
    if elf.damage or "GetPjrtApi" not in elf.defined:
        raise InvalidArgumentError(
            f"{library} is not a PJRT plugin: {elf.damage or 'it does not export GetPjrtApi'}.",
            hint="Give the path of the plugin's shared library.",
        )
    # If xlaplug recognizes the library, the new class declares the same options.
    options = [
        f"        Option({x.name!r}, {x.type.__name__}, {x.help!r}),\n"
        for x in select(library).resolver.schema.values()
    ]
    results = run_suite(Request(str(library)), all_rules(), {}, on_step)["results"]
    failures = [
        f"        {x['rule']!r}: {x['known'] or x['message']!r},\n"
        for x in results
        if x["verdict"] == "fail" and x["rule"] not in STARTUP_RULES
    ]
    if failed := [x["rule"] for x in results if x["verdict"] == "fail"]:
        exception = ", except one that keeps it from starting" * (len(failures) < len(failed))
        warnings.warn(
            f"The library breaks {', '.join(failed)}; `xlaplug check` has the details. "
            f"These are listed as known failures{exception}.",
            stacklevel=1,
        )
    example = '        # Option("lanes", int, "Lanes per chip.", minimum=1, env=["LANES"]),\n'
    return {
        "path": repr(str(library)),
        "file": repr(library.name),
        "failures": "".join(failures),
        "options": "".join(options) or example,
    }


def _render(kind: str, values: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    def read(path: Path) -> str:
        def fill(match: re.Match[str]) -> str:
            part = _TEMPLATES / kind / f"{match[1]}.part"
            return values[match[1]] if match[1] in values else read(part).rstrip("\n")

        return re.sub(r"@@(\w+)@@", fill, path.read_text("utf-8"))

    for root in (_TEMPLATES / "common", _TEMPLATES / kind):
        for path in root.rglob("*.in"):
            name = path.relative_to(root).with_suffix("").as_posix()
            yield name.replace("NAME", values["name"]), read(path)

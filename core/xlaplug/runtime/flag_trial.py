"""XLA exits the process on a bad flag, and only the library knows its flags, so a child asks it."""

import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xlaplug import _native
from xlaplug.errors import InvalidArgumentError, UnavailableError
from xlaplug.host import getenv
from xlaplug.log import logger
from xlaplug.options.resolution import Setting, values_of
from xlaplug.options.values import Value
from xlaplug.plugins.choice import Choice
from xlaplug.programs import compile_options
from xlaplug.programs.self_test import SELF_TEST
from xlaplug.text import setting
from xlaplug.upstream import Upstream

if TYPE_CHECKING:
    from xlaplug.isolation.child import Report
    from xlaplug.isolation.parent import Outcome

_TIME_LIMIT = 60
# The trial is no part of a program that is being traced.
_UNOBSERVED = {"_XLAPLUG_TRACE_FOLDER": "", "XLAPLUG_LAYER_VALIDATE": ""}

_accepted: set[tuple[str, tuple[tuple[str, str], ...]]] = set()
_libraries_past_reading_flags: set[str] = set()
# A library reads its flags once, at some point between its load and its first compile.
_flags_seen: dict[str, dict[tuple[tuple[str, str], ...], None]] = {}


def check_flags(choice: Choice, settings: Mapping[str, Setting]) -> None:
    library = os.path.realpath(choice.library)
    variables = dict.fromkeys(name for guard in choice.guards for name in guard.flag_variables)
    for name in variables:
        # As from XLA_FLAGS="$A $B" with both empty. XLA would take the blank for a file's name.
        if os.environ.get(name, "").isspace():
            del os.environ[name]
    flags = tuple((name, os.environ[name]) for name in variables if getenv(name))
    if library in _libraries_past_reading_flags:
        return
    _flags_seen.setdefault(library, {})[flags] = None
    if not flags or (library, flags) in _accepted:
        return
    if setting("XLAPLUG_SKIP_FLAG_TRIAL") not in (None, "0"):
        return

    from xlaplug.isolation.parent import fatal_lines, run_isolated

    topology = next((g.probe_topology for g in reversed(choice.guards) if g.probe_topology), None)

    def attempt(without: Iterable[str]) -> "Outcome":
        arguments = {
            "path": library,
            "topology": topology and (topology[0], dict(topology[1])),
            "options": values_of(choice.for_probe(settings)),
            "without": list(without),
        }
        return run_isolated(
            f"{__name__}:_make_library_read_flags",
            arguments,
            timeout=_TIME_LIMIT,
            variables=_UNOBSERVED,
        )

    logger.debug("Trying %s in a child process.", " and ".join(name for name, _ in flags))
    try:
        outcome = attempt(without=())
        complaint = " ".join(fatal_lines(outcome.log))
        # Any other failure is not the flags' doing, and will be met and reported in this process.
        blamed = outcome.died and (
            Upstream.BAD_FLAG.search(complaint) or not attempt(variables).died
        )
    except UnavailableError:
        return
    if blamed:
        stated = " and ".join(f"{name}={value!r}" for name, value in flags)
        raise InvalidArgumentError(
            f"{stated} would make this plugin exit the process: {complaint or 'no reason given'}",
            hint="Correct or remove that flag; each plugin and release has its own set.",
            variable=flags[0][0],
        )._quoting(complaint)
    if outcome.report.get("compiling"):
        _accepted.add((library, flags))


def flags_in_force(choice: Choice) -> list[tuple[str, str, bytes]]:
    """Every setting that the library may have read, with the contents of a file that it names."""
    return [
        (
            name,
            value,
            Path(value).read_bytes()
            if os.access(value, os.R_OK) and os.path.isfile(value)
            else b"",
        )
        for flags in _flags_seen.get(os.path.realpath(choice.library), ())
        for name, value in flags or [("", "")]
    ]


def note_flags_were_read(choice: Choice) -> None:
    _libraries_past_reading_flags.add(os.path.realpath(choice.library))


def _make_library_read_flags(
    report: "Report",
    path: str,
    topology: tuple[str, Any] | None,
    options: Mapping[str, Value],
    without: Iterable[str],
) -> None:
    for name in without:
        os.environ.pop(name, None)
    library = _native.load_library(os.fsencode(path))
    compile_program: Callable[[str, bytes, bytes], object]
    if topology:
        compile_program = _native.Topology(library, *topology).compile
    else:
        devices = _native.Client(library, options, None).devices()
        compile_program = partial(_native.compile, devices[:1])
    report(compiling=True)
    compile_program("mlir", SELF_TEST, compile_options.serialize(compile_options.Spread(), (), {}))

"""XLA exits the process on a bad flag, and only the library knows its flags, so a child asks it."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from xlaplug import _native
from xlaplug.errors import InvalidArgumentError, UnavailableError
from xlaplug.host import getenv
from xlaplug.options.resolution import Setting, values_of
from xlaplug.options.values import Value
from xlaplug.plugins.choice import Choice
from xlaplug.programs.compile_options import for_one_device
from xlaplug.programs.self_test import SELF_TEST

if TYPE_CHECKING:
    from xlaplug.isolation.child import Report

_TIME_LIMIT = 60

_accepted: set[tuple[str, tuple[tuple[str, str], ...]]] = set()
_libraries_past_reading_flags: set[str] = set()


def check_flags(choice: Choice, settings: Mapping[str, Setting]) -> None:
    library = os.path.realpath(choice.library)
    variables = dict.fromkeys(name for guard in choice.guards for name in guard.flag_variables)
    flags = tuple((name, os.environ[name]) for name in variables if getenv(name))
    if not flags or library in _libraries_past_reading_flags or (library, flags) in _accepted:
        return
    if getenv("XLAPLUG_SKIP_FLAG_TRIAL") not in (None, "0"):
        return

    from xlaplug.isolation.parent import fatal_lines, run_isolated

    topology = next((g.probe_topology for g in reversed(choice.guards) if g.probe_topology), None)
    arguments = {
        "path": library,
        "topology": topology and (topology[0], dict(topology[1])),
        "options": values_of(choice.for_probe(settings)),
    }
    try:
        outcome = run_isolated(
            f"{__name__}:_make_library_read_flags", arguments, timeout=_TIME_LIMIT
        )
    except UnavailableError:
        return
    # Any other failure is not the flags' doing, and will be met and reported here.
    complaint = " ".join(fatal_lines(outcome.log)) if outcome.died else ""
    if "flag" in complaint.lower():
        stated = " and ".join(f"{name}={value!r}" for name, value in flags)
        raise InvalidArgumentError(
            f"{stated} would make this plugin exit the process: {complaint}\n"
            "Correct or remove that flag; each plugin and release has its own set."
        )
    _accepted.add((library, flags))


def note_flags_were_read(choice: Choice) -> None:
    _libraries_past_reading_flags.add(os.path.realpath(choice.library))


def _make_library_read_flags(
    _: "Report", path: str, topology: tuple[str, Any] | None, options: Mapping[str, Value]
) -> None:
    library = _native.load_library(os.fsencode(path))
    compile_options = for_one_device(None, {})
    if topology:
        _native.Topology(library, *topology).check_compiles(SELF_TEST, compile_options)
    else:
        device = _native.Client(library, options).devices()[0]
        _native.LoadedExecutable(device, SELF_TEST, compile_options)

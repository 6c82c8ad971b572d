"""Tries XLA's flags in a child process before this process uses them.

XLA exits the process on a bad flag, and only the library knows which flags are valid.
"""

import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from xlaplug import _native
from xlaplug._base.log import logger
from xlaplug._base.text import setting
from xlaplug._base.upstream import Upstream
from xlaplug._discovery.choice import Choice
from xlaplug._options.resolution import Setting, values_of
from xlaplug._options.values import Value
from xlaplug._programs import compile_options
from xlaplug._programs.self_test import SELF_TEST
from xlaplug._runtime.library_state import state_of
from xlaplug._runtime.time_limits import flag_file_contents
from xlaplug.errors import InvalidArgumentError, UnavailableError
from xlaplug.host import getenv

if TYPE_CHECKING:
    from xlaplug._base.isolation.child import Report
    from xlaplug._base.isolation.parent import Outcome

_TIMEOUT_SECONDS = 60
# These variables keep the trial out of the trace and the validation of the user's program.
_NO_TRACING = {"_XLAPLUG_TRACE_FOLDER": "", "XLAPLUG_LAYER_VALIDATE": ""}
_EXCLUSIVE_FLAGS = ("xla_disable_hlo_passes", "xla_enable_hlo_passes_only")


def check_flags(choice: Choice, settings: Mapping[str, Setting]) -> None:
    """Raise `InvalidArgumentError` if the flag variables would make the library exit."""
    state = state_of(choice.library)
    plugins = choice.hook_sources
    variables = dict.fromkeys(name for plugin in plugins for name in plugin.flag_variables)
    for name in variables:
        # XLA_FLAGS="$A $B" gives a space if both are empty, and XLA would read it as a file name.
        if os.environ.get(name, "").isspace():
            del os.environ[name]
    flags = tuple((name, os.environ[name]) for name in variables if getenv(name))
    if state.has_read_flags:
        return
    if flags not in state.seen_flags:
        state.seen_flags.append(flags)
    is_skipped = setting("XLAPLUG_SKIP_FLAG_TRIAL") not in (None, "0")
    if not flags or flags in state.accepted_flags or is_skipped:
        return

    from xlaplug._base.isolation.parent import fatal_lines, run_isolated

    topology = next((x.probe_topology for x in reversed(plugins) if x.probe_topology), None)

    def attempt(without: Iterable[str]) -> "Outcome":
        arguments = {
            "path": str(choice.library),
            "topology": topology and (topology[0], dict(topology[1])),
            "options": values_of(choice.for_probe(settings)),
            "without": list(without),
        }
        return run_isolated(
            f"{__name__}:_make_library_read_flags",
            arguments,
            timeout=_TIMEOUT_SECONDS,
            variables=_NO_TRACING,
        )

    logger.debug("Trying %s in a child process.", " and ".join(name for name, _ in flags))
    try:
        outcome = attempt(without=())
        message = " ".join(fatal_lines(outcome.log))
        # A failure with another cause will happen again in this process, and is reported then.
        flags_at_fault = outcome.died and (
            Upstream.BAD_FLAG.search(message) or not attempt(variables).died
        )
    except UnavailableError:
        return
    if flags_at_fault:
        given = " and ".join(f"{name}={value!r}" for name, value in flags)
        raise InvalidArgumentError(
            f"{given} would make this plugin exit the process: {message or 'no reason given'}",
            hint=_advice(variables, message, choice),
            variable=flags[0][0],
        )._quoting(message)
    if outcome.report.get("compiling"):
        state.accepted_flags.add(flags)


def _advice(variables: Iterable[str], complaint: str, choice: Choice) -> str:
    from xlaplug._runtime.flag_advice import refusals
    from xlaplug.checks._flag_text import as_meant, text_of

    words = [word for name in variables for word in as_meant(text_of(name)).flags]
    reasons = [x.reason for x in refusals(words, complaint, choice.library) if x.reason]
    general = "Correct or remove that flag. Each plugin and each release has its own flags."
    return " ".join([*reasons, general])


def flags_in_force(choice: Choice) -> list[tuple[str, str, bytes]]:
    """Return every flag setting that the library may have read, and any file that it names."""
    seen = (pair for flags in state_of(choice.library).seen_flags for pair in flags or [("", "")])
    return [(name, value, flag_file_contents(value)) for name, value in seen]


def check_combination(choice: Choice, flags: compile_options.Flags) -> None:
    """Refuse compile flags that XLA aborts on together, or together with a variable's flags."""
    sources = {name: "the compile flags" for name in _EXCLUSIVE_FLAGS if flags.get(name)}
    if not sources:
        return
    for variable, value, contents in flags_in_force(choice):
        text = value + os.fsdecode(contents)
        sources = {name: variable for name in _EXCLUSIVE_FLAGS if f"--{name}=" in text} | sources
    if len(sources) > 1:
        given = " and ".join(f"{name} from {source}" for name, source in sorted(sources.items()))
        raise InvalidArgumentError(
            f"{given} exclude each other, and XLA would abort.", hint="Remove one of them."
        )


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

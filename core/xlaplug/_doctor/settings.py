"""Finds variables that are malformed, misspelled or contradictory, for any plugin."""

import os
import re
from collections.abc import Container, Iterator, Mapping
from dataclasses import replace
from difflib import get_close_matches

from xlaplug._discovery.bare import WheelLibrary
from xlaplug._discovery.base import DevicePlugin
from xlaplug._doctor.causes import JAX_DEVICE_FAILURES
from xlaplug._options.resolution import variable_name
from xlaplug._options.schema import EnvVar, Option
from xlaplug.checks import shell
from xlaplug.checks._finding import Finding
from xlaplug.checks._flag_text import as_meant, text_of
from xlaplug.errors import Error
from xlaplug.host import getenv

PLATFORM_VARIABLES = ("JAX_PLATFORMS", "JAX_PLATFORM_NAME")
_JAX_OPTIONS = "JAX_PJRT_CLIENT_CREATE_OPTIONS"
_SHELL_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
_KNOWN = (
    *(*PLATFORM_VARIABLES, _JAX_OPTIONS, "XLA_FLAGS", "PJRT_DEVICE"),
    *("PJRT_LIBRARY_PATH", "PJRT_NAMES_AND_LIBRARY_PATHS", "XLA_COORDINATOR_PORT"),
    *("PJRT_LOCAL_PROCESS_RANK", "PJRT_LOCAL_PROCESS_COUNT", "XLAPLUG_SYSROOT", "XLAPLUG_JOB_ID"),
    *("XLAPLUG_COORDINATOR_TIMEOUT", "XLAPLUG_COORDINATOR_LINK_TIMEOUT"),
    *("XLAPLUG_DEBUG", "XLAPLUG_SKIP_FLAG_TRIAL", "XLAPLUG_PJRT_INCLUDE_DIR"),
    *("XLAPLUG_CACHE_DIR", "XLAPLUG_CACHE_SIZE", "XLAPLUG_ALLOW_UNKNOWN_JAX"),
    *("XLAPLUG_LAYER_PLUGIN", "XLAPLUG_LAYER_VALIDATE"),
)


def option_variables(plugin: DevicePlugin, needed: bool) -> Iterator[Finding]:
    """Check each variable separately, since a framework may read one that xlaplug ignores."""
    for option in plugin.option_schema:
        values = {}
        for entry, name in zip(option.env, option._variables, strict=True):
            try:
                if (value := replace(option, env=[entry]).from_env()) is not None:
                    values[name] = value
            except Error as error:
                yield Finding(
                    "setting-malformed",
                    "error" if needed else "warning",
                    error.summary,
                    "Correct it, or go back to the default.",
                    command=_reset(plugin, option, entry),
                    explains=("plugin-misconfigured", *JAX_DEVICE_FAILURES),
                    _about=[name],
                )
        first, *others = values or [""]
        # A variable of flags holds other settings too.
        others = [
            x for x in others if values[x] != values[first] and x not in plugin.flag_variables
        ]
        if others:
            listed = " and ".join(f"{name} gives {values[name]}" for name in (first, *others))
            yield Finding(
                "settings-contradict",
                "warning",
                f"For {option.name}, {listed}. Frameworks differ in which one they use.",
                "Keep only one of them.",
                command=shell.unset(*others),
                explains=JAX_DEVICE_FAILURES,
                _about=[first, *others],
            )


def _reset(plugin: DevicePlugin, option: Option, entry: str | EnvVar) -> str:
    """A variable of flags holds other settings too, so only the flags at fault are removed."""
    if isinstance(entry, str) or entry.name not in plugin.flag_variables:
        return shell.unset(entry if isinstance(entry, str) else entry.name)

    def is_valid(word: str) -> bool:
        alone = EnvVar(entry.name, str, lambda _: entry.convert(word))
        try:
            replace(option, env=[alone]).from_env()
        except Error:
            return False
        return True

    flags, strays = as_meant(text_of(entry.name))
    if (kept := list(filter(is_valid, flags))) == flags:
        return ""
    return shell.export_or_unset(entry.name, " ".join(kept + strays if kept else ()))


def jax_options(name: str, plugin: DevicePlugin) -> Iterator[Finding]:
    text = getenv(_JAX_OPTIONS) or ""
    accepted = [option.name for option in plugin.option_schema]

    def is_accepted(entry: str) -> bool:
        return entry.count(":") == 1 and entry.partition(":")[0] in accepted

    if not accepted or all(map(is_accepted, filter(None, text.split(";")))):
        return
    # People also write name=value, and put commas or spaces between the pairs.
    entries = filter(None, map(str.strip, re.split(r";|[,\s]+(?=[A-Za-z_]\w*[:=])", text)))
    meant = [re.sub(r"^(\w+)\s*[:=]\s*", r"\1:", entry) for entry in entries]
    problem = f"{_JAX_OPTIONS} must have the form name:value;name:value."
    fix = "Write it in that form."
    if refused := [entry.partition(":")[0] for entry in meant if not is_accepted(entry)]:
        problem = (
            f"JAX sends {_JAX_OPTIONS} to every plugin, and {name} does not take "
            f"{', '.join(refused)}. It takes name:value pairs of {', '.join(accepted)}."
        )
        fix = "Leave that out, or start only the plugin that it is for with JAX_PLATFORMS."
    yield Finding(
        "option-refused",
        "error",
        problem,
        fix,
        command=shell.export_or_unset(_JAX_OPTIONS, ";".join(filter(is_accepted, meant))),
        explains=JAX_DEVICE_FAILURES,
        _about=[_JAX_OPTIONS],
    )


def variables_of(plugin: DevicePlugin) -> list[str]:
    of_options = (name for option in plugin.option_schema for name in option._variables)
    return [*plugin.flag_variables, *plugin.other_variables, *of_options]


def misspellings(plugins: dict[str, DevicePlugin | None]) -> Iterator[Finding]:
    known = set(_KNOWN).union(*map(variables_of, filter(None, plugins.values())))
    wheels = {name: x for name, x in plugins.items() if isinstance(x, WheelLibrary)}
    yield from _platform_names(wheels, plugins)
    aliases = (alias for wheel in wheels.values() for alias in wheel.aliases)
    prefixes = tuple(map(variable_name, (*plugins, *aliases)))
    for name in sorted(os.environ.keys() - known):
        if name.startswith(prefixes) or not _SHELL_NAME.fullmatch(name) or not getenv(name):
            continue
        # Schedulers and scripts keep copies under longer names.
        is_longer = any(name.startswith(f"{x}_") or name.endswith(f"_{x}") for x in known)
        near = [] if is_longer else get_close_matches(name.upper(), known, 1, 0.92)
        if near and near[0] not in os.environ:
            yield Finding(
                "setting-misspelled",
                "warning",
                f"Nothing reads {name}. It looks like {near[0]}.",
                "Rename it.",
                command=f'export {near[0]}="${name}"; {shell.unset(name)}',
            )
        elif name.startswith("XLAPLUG_"):
            message = f"{name} does not belong to any of these plugins: {', '.join(plugins)}."
            yield Finding("setting-misspelled", "info", message)


def _platform_names(wheels: Mapping[str, WheelLibrary], taken: Container[str]) -> Iterator[Finding]:
    """xlaplug takes any name of a wheel, but JAX takes only the one that the wheel registers."""
    in_jax = {
        alias: wheel.jax_name
        for name, wheel in wheels.items()
        for alias in (name, *wheel.aliases)
        if wheel.jax_name and (alias == name or alias not in taken)
    }
    for variable in PLATFORM_VARIABLES:
        given = (getenv(variable) or "").split(",")
        # JAX puts only the older variable in lower case.
        given = given if variable == "JAX_PLATFORMS" else [name.lower() for name in given]
        meant = [in_jax.get(name.strip().lower(), name) for name in given]
        if wrong := [f"{x!r} as {y!r}" for x, y in zip(given, meant, strict=True) if x != y]:
            yield Finding(
                "setting-misspelled",
                "error",
                f"{variable} is {getenv(variable)!r}, but JAX knows {' and '.join(wrong)}.",
                "Use JAX's name.",
                command=shell.export(variable, ",".join(meant)),
                explains=JAX_DEVICE_FAILURES,
                _about=[variable],
            )

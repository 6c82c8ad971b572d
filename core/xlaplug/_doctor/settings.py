"""Finds variables that are malformed, misspelled or contradictory, for any plugin."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from difflib import get_close_matches

from xlaplug._discovery.base import DevicePlugin
from xlaplug._doctor.causes import JAX_DEVICE_FAILURES
from xlaplug._options.resolution import variable_name
from xlaplug.checks import shell
from xlaplug.checks._finding import Finding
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
                    command=shell.unset(name),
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


def jax_options(name: str, plugin: DevicePlugin) -> Iterator[Finding]:
    entries = [entry for entry in (getenv(_JAX_OPTIONS) or "").split(";") if entry]
    accepted = [option.name for option in plugin.option_schema]
    refused = [x for x in entries if x.count(":") != 1 or x.partition(":")[0] not in accepted]
    if accepted and refused:
        kept = ";".join(entry for entry in entries if entry not in refused)
        names = ", ".join(entry.partition(":")[0] for entry in refused)
        yield Finding(
            "option-refused",
            "error",
            f"JAX sends {_JAX_OPTIONS} to every plugin, and {name} does not take {names}. It takes "
            f"name:value pairs of {', '.join(accepted)}.",
            "Leave that out, or start only the plugin that it is for with JAX_PLATFORMS.",
            command=shell.export_or_unset(_JAX_OPTIONS, kept),
            explains=JAX_DEVICE_FAILURES,
            _about=[_JAX_OPTIONS],
        )


def variables_of(plugin: DevicePlugin) -> list[str]:
    of_options = (name for option in plugin.option_schema for name in option._variables)
    return [*plugin.flag_variables, *plugin.other_variables, *of_options]


def misspellings(plugins: dict[str, DevicePlugin | None]) -> Iterator[Finding]:
    known = set(_KNOWN).union(*map(variables_of, filter(None, plugins.values())))
    prefixes = tuple(map(variable_name, plugins))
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

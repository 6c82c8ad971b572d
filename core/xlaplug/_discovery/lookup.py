"""Finds the candidate for a plugin's name, path or instance."""

import os
import re
from functools import partial
from typing import TypeAlias

from xlaplug._base import escaping
from xlaplug._discovery.bare import plugin_at, short_name
from xlaplug._discovery.base import DevicePlugin
from xlaplug._discovery.candidate import Candidate
from xlaplug._discovery.discovery import Catalog
from xlaplug._discovery.hooks import absolute_path, check_plugin
from xlaplug._discovery.origin import Origin, OriginKind
from xlaplug.errors import NotFoundError

PluginSpec: TypeAlias = str | os.PathLike[str] | DevicePlugin


def look_up(spec: PluginSpec, catalog: Catalog) -> Candidate:
    if isinstance(spec, os.PathLike):
        return _at_path(spec)
    if not isinstance(spec, str):
        return _for_instance(check_plugin(spec), catalog)

    name = spec.strip().lower()
    if name in catalog:
        return catalog[name][0]
    for candidate in (candidate for group in catalog.values() for candidate in group):
        if name in candidate.aliases:
            return candidate
    if re.search(r"/|\.so\b|\.json$", name):
        return _at_path(spec.strip())
    for candidate, *_ in catalog.values():
        if isinstance(candidate.outcome, DevicePlugin) and name in candidate.outcome.aliases:
            return candidate
    _refuse_project(spec.strip())

    from difflib import get_close_matches

    near = get_close_matches(name, catalog, 1)
    raise NotFoundError(
        f"No plugin is called {spec.strip()!r}." + (f" Did you mean {near[0]!r}?" if near else ""),
        hint=f"Give the path of a library, or one of: {', '.join(sorted(catalog))}.",
    )


def doctor_command(plugin: str | os.PathLike[str]) -> str:
    """Return the command that examines the plugin with this name or path."""
    word = os.fspath(plugin)
    return escaping.join("xlaplug", "doctor", *["--"] * word.startswith("-"), word)


def _at_path(text: str | os.PathLike[str]) -> Candidate:
    path = absolute_path(text)
    _refuse_project(os.fspath(text))
    return Candidate(short_name(path.name), Origin(OriginKind.PATH), partial(plugin_at, path))


def _refuse_project(folder: str) -> None:
    if folder and os.path.isfile(os.path.join(folder, "pyproject.toml")):
        target = escaping.quote_path(folder if "/" in folder else f"./{folder}")
        raise NotFoundError(
            f"{folder} is the folder of a package.",
            hint=f"Run `pip install {target}`, then give its plugin's name, which `xlaplug list` "
            "shows.",
        )


def _for_instance(plugin: DevicePlugin, catalog: Catalog) -> Candidate:
    # The name decides which XLAPLUG_<PLUGIN>_<OPTION> variables apply.
    name = type(plugin).__name__.lower().removesuffix("plugin") or "plugin"
    known = (group[0] for group in catalog.values() if group[0].outcome is plugin)
    return next(known, Candidate(name, Origin(OriginKind.INSTANCE), lambda: plugin))

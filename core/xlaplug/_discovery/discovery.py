"""Gathers the candidates from every source, in order of precedence."""

import re
from collections.abc import Iterator
from typing import TypeAlias

from xlaplug import host
from xlaplug._base.log import logger
from xlaplug._discovery import entry_points, environment, wheels
from xlaplug._discovery.base import DevicePlugin
from xlaplug._discovery.candidate import Candidate
from xlaplug._discovery.hooks import check_plugin
from xlaplug._discovery.origin import Origin, OriginKind
from xlaplug.errors import InvalidArgumentError

# For each name, the first candidate is used and shadows the others.
Catalog: TypeAlias = dict[str, list[Candidate]]

_registered: dict[str, Candidate] = {}


def register_plugin(name: str, device_plugin: DevicePlugin) -> None:
    """Register `device_plugin` under `name` in this process.

    It shadows every other plugin of that name, and a second call replaces the first. Names ignore
    letter case.

    Raises:
        InvalidArgumentError: The name is not valid, or the object is not a valid `DevicePlugin`.
    """
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*", name.strip()):
        raise InvalidArgumentError(
            f"{name!r} is not a valid plugin name.", hint="Use letters, digits, '_', '-' and '.'."
        )
    check_plugin(device_plugin)
    name = name.strip().lower()
    _registered[name] = Candidate(name, Origin(OriginKind.REGISTERED), lambda: device_plugin)


def discover() -> Catalog:
    catalog: Catalog = {}
    for candidate in _in_order_of_precedence(catalog):
        group = catalog.setdefault(candidate.name, [])
        note = f", which is shadowed by {group[0].origin}" if group else ""
        group.append(candidate)
        logger.debug("Found the plugin %s (%s)%s.", candidate.name, candidate.origin, note)
    return catalog


def _in_order_of_precedence(found_so_far: Catalog) -> Iterator[Candidate]:
    path, own_path = host._search_path(), host._own_path()
    points = entry_points.read_entry_points((entry_points.GROUP, *wheels.GROUPS), path)
    if path != own_path:
        # The examined environment may lack xlaplug, so the built-in classes are added.
        declared = {(point.name, point.value) for point in points}
        own = entry_points.read_entry_points([entry_points.GROUP], own_path)
        points += [point for point in own if (point.name, point.value) not in declared]
    yield from list(_registered.values())
    yield from environment.named_libraries()
    yield from environment.single_library()
    yield from entry_points.declared_classes(points)
    yield from wheels.wheel_libraries(points, found_so_far)

"""Plugin classes that installed packages declare."""

import re
import warnings
from collections.abc import Iterator, Sequence
from functools import partial

from xlaplug._base.escaping import printable
from xlaplug._discovery.base import DevicePlugin
from xlaplug._discovery.candidate import Candidate
from xlaplug._discovery.hooks import check_plugin
from xlaplug._discovery.origin import Origin, OriginKind
from xlaplug._discovery.packages import EntryPoint, installed_packages, parse_entry_points
from xlaplug.errors import LoadError

GROUP = "xlaplug.plugins"

_instances: dict[tuple[str, str], DevicePlugin] = {}


class CorruptPackageWarning(UserWarning):
    """Discovery skipped a package. The only argument is the error that says why."""

    def __str__(self) -> str:
        return printable(super().__str__())


def read_entry_points(groups: Sequence[str], path: list[str]) -> list[EntryPoint]:
    """Read each package separately, so that one corrupt file does not hide the others."""
    found: dict[tuple[str, str, str], EntryPoint] = {}
    for package in installed_packages(path):
        try:
            text = package.read_text("entry_points.txt") or ""
            is_wanted = any(group in text for group in groups)
            points = list(parse_entry_points(text, package)) if is_wanted else []
        except Exception as failure:
            place = getattr(package, "_path", "a package")
            summary = f"Skipped {place}: its entry points cannot be read ({failure})."
            error = LoadError(summary, hint="Reinstall it.")
            warnings.warn(CorruptPackageWarning(error), stacklevel=1)
            continue
        for point in points:
            if point.group in groups:
                found.setdefault((point.group, point.name, point.value), point)
    return list(found.values())


def package_name(point: EntryPoint) -> str:
    # Only this field is read, because parsing the file takes longer than the rest of discovery.
    try:
        metadata = point.package.read_text("METADATA") or ""
    except (OSError, ValueError):
        metadata = ""
    match = re.search(r"^Name: *(\S+)", metadata, re.MULTILINE)
    return match[1] if match else point.value.partition(":")[0]


def declared_classes(points: Sequence[EntryPoint]) -> Iterator[Candidate]:
    # The built-in plugins come last, so that a vendor's package can replace one.
    ranked = sorted(
        ((package_name(point), point) for point in points if point.group == GROUP),
        key=lambda pair: (pair[0] == "xlaplug", pair[0], pair[1].name),
    )
    for package, point in ranked:
        origin = Origin(OriginKind.ENTRY_POINT, package)
        yield Candidate(point.name.lower(), origin, partial(_load, point))


def _load(point: EntryPoint) -> DevicePlugin:
    key = (point.name, point.value)
    if key not in _instances:
        try:
            target = point.load()
            made = target if isinstance(target, DevicePlugin) or not callable(target) else target()
            _instances.setdefault(key, check_plugin(made))
        except (Exception, SystemExit) as failure:
            raise LoadError(
                f"loading {point.value} raised {type(failure).__name__}: {failure}",
                hint=f"Reinstall or remove {package_name(point)}.",
            ) from failure
    return _instances[key]

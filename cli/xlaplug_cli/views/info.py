from collections.abc import Mapping, Sequence
from typing import Any

from rich.table import Table

from xlaplug_cli.views.layout import labelled, print_blocks, table

_FACTS = {
    "name": "Plugin",
    "origin": "From",
    "library": "Library",
    "api_version": "PJRT API",
    "platform_name": "Platform",
    "platform_version": "Version",
}


def show_info(info: Mapping[str, Any]) -> None:
    """Show whatever the report has. After a failure, some fields are missing."""
    facts = labelled((label, info[key]) for key, label in _FACTS.items() if info.get(key))
    if info.get("extensions"):
        names = (extension["name"] or f"#{extension['id']}" for extension in info["extensions"])
        facts.add_row("Extensions", ", ".join(names))
    attributes = table("Attribute", "Value")
    for name, value in info.get("attributes", {}).items():
        dotted = name.endswith("_version") and isinstance(value, list)
        attributes.add_row(name, ".".join(map(str, value)) if dotted else str(value))
    options, devices = _options(info.get("options", ())), _devices(info.get("devices", ()))
    print_blocks(facts, attributes, options, devices)


def _options(options: Sequence[Mapping[str, Any]]) -> Table:
    rows = table("Option", "Value and meaning")
    rows.columns[0].max_width = 28
    for option in options:
        limits = [option["type"], " | ".join(map(str, option["choices"]))]
        limits += [
            f"{end} {option[end]}" for end in ("minimum", "maximum") if option[end] is not None
        ]
        value = f"{option['value']!r} from {option['source']}" if option["source"] else "not set"
        lines = [f"{value} ({', '.join(filter(None, limits))})", option["help"]]
        lines.append("Set by " + ", ".join(option["variables"]))
        rows.add_row(option["name"], "\n".join(filter(None, lines)))
    return rows


def _devices(devices: Sequence[Mapping[str, Any]]) -> Table:
    has_attributes = any(device["attributes"] for device in devices)
    rows = table("Device", "Kind", "Memories", *(["Attributes"] if has_attributes else []))
    for device in devices:
        memories = (
            f"{m['kind']}{' (default)' if m['default'] else ''}" for m in device["memories"]
        )
        cells = [str(device["id"]), device["kind"] or "?", ", ".join(memories)]
        if has_attributes:
            cells.append(", ".join(f"{k}={v}" for k, v in (device["attributes"] or {}).items()))
        rows.add_row(*cells)
    return rows

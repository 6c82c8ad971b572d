from collections.abc import Iterator, Mapping
from typing import Any

from xlaplug_cli.views.layout import in_bytes, labelled, print_blocks

_PARTS = ("arguments", "results", "aliased", "temporaries", "code", "host")
_UNREPORTED = "not reported by this plugin"


def show_compiled(report: Mapping[str, Any]) -> None:
    if "device_kind" in report:
        print_blocks(labelled(_rows(report)))


def _rows(report: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    capacity = report["device_memory"]
    devices = f"{report['device_count']} x {report['device_kind']}"
    each = f", {in_bytes(capacity)} each" if capacity else ""
    yield "Target", f"{report['plugin']}, {devices}{each}"
    if "seconds" not in report:
        return
    spread = f"{report['replicas']} replica(s) of {report['partitions']} partition(s)"
    yield "Program", f"{spread}, compiled in {report['seconds']:.2f} s"
    if memory := report["memory"]:
        share = f" ({memory['total'] / capacity:.0%})" if capacity else ""
        yield "Memory", f"{in_bytes(memory['total'])} on each device{share}"
        for part in filter(memory.get, _PARTS):
            yield f"  {part}", "-" * (part == "aliased") + in_bytes(memory[part])
    else:
        yield "Memory", _UNREPORTED
    yield "Cost", _cost(report["cost"]) if report["cost"] else _UNREPORTED
    if report["fits"] is not None:
        yield "Fits", "yes" if report["fits"] else "no"
    if "file" in report:
        yield "Saved", report["file"]


def _cost(cost: Mapping[str, Any]) -> str:
    parts = [f"{cost['flops'] or 0:.3g} flops"]
    if cost["bytes_accessed"]:
        parts.append(f"{in_bytes(cost['bytes_accessed'])} accessed")
    if (cost["optimal_seconds"] or 0) > 0:
        parts.append(f"{cost['optimal_seconds'] * 1e3:.3g} ms at best")
    return ", ".join(parts) + (", estimated from the source" if cost["source"] != "plugin" else "")

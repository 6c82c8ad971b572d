import sys
from collections.abc import Callable, Mapping
from typing import Any

from xlaplug_cli.views.layout import in_bytes, print_blocks, table

_Plugin = Mapping[str, Any]
_UNKNOWN = "not known"


def show_benchmark(report: Mapping[str, Any]) -> None:
    plugins = report["plugins"]
    timed = [x for x in plugins if x["median_seconds"] is not None]
    if timed:
        rows = table("", *(x["name"] for x in timed))
        for label, describe in _rows(report, timed).items():
            rows.add_row(label, *map(describe, timed))
        notes = [f"{x['name']}: {note}" for x in timed for note in x["notes"]]
        if report["inputs"] == "generated":
            notes.append("The inputs were generated. Give your own if the work depends on them.")
        print_blocks(rows, *(["\n".join(notes)] if notes else []))
    sys.stdout.flush()
    for plugin in plugins:
        if plugin["error"]:
            subject = f"{plugin['name']}: " if len(plugins) > 1 else ""
            print(f"error: {subject}{plugin['error']}", file=sys.stderr)


def _rows(report: Mapping[str, Any], timed: list[_Plugin]) -> dict[str, Callable[[_Plugin], str]]:
    fastest = min(x["median_seconds"] for x in timed)
    rows: dict[str, Callable[[_Plugin], str]] = {
        "Devices": lambda x: f"{x['device_count']} x {x['device_kind']}",
        "Load" if report["is_saved"] else "Compile": lambda x: _time(x["compile_seconds"]),
        "First run": lambda x: _time(x["first_run_seconds"]),
        "Median": lambda x: _time(x["median_seconds"]),
        "Relative": lambda x: f"{x['median_seconds'] / fastest:.2f}",
        "Middle half": lambda x: _range(x["spread"], "first_quartile", "third_quartile"),
        "Range": lambda x: _range(x["spread"], "least", "most"),
        "Runs": lambda x: f"{x['runs']:,}",
        "Memory": lambda x: in_bytes(x["memory"]["total"]) if x["memory"] else _UNKNOWN,
        "Peak memory": lambda x: in_bytes(x["peak_bytes"]) if x["peak_bytes"] else _UNKNOWN,
        "Arithmetic": lambda x: _rate(x["flops_per_second"], "FLOP/s"),
        "Bandwidth": lambda x: _rate(x["bytes_per_second"], "B/s"),
    }
    if len(timed) == 1:
        del rows["Relative"]
    if not any(x["peak_bytes"] for x in timed):
        del rows["Peak memory"]
    return rows


def _range(spread: Mapping[str, float], low: str, high: str) -> str:
    return f"{_time(spread[low])} to {_time(spread[high])}"


def _time(seconds: float) -> str:
    if seconds >= 0.9995:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 0.9995e-3 else f"{seconds * 1e6:.3g} us"


def _rate(rate: float | None, unit: str) -> str:
    if rate is None:
        return _UNKNOWN
    for prefix in ("", "k", "M", "G", "T"):
        if rate < 999.5:
            return f"{rate:.3g} {prefix}{unit}"
        rate /= 1000
    return f"{rate:.3g} P{unit}"

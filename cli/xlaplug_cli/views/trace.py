from collections.abc import Iterator, Mapping
from typing import Any

from rich.table import Table

from xlaplug_cli.views.layout import in_bytes, labelled, print_blocks, table

_MAX_ROWS = 12
_NO_PLUGIN = (
    "The command loaded no PJRT plugin. In JAX and PyTorch/XLA, cpu is a built-in backend. Choose "
    "another with JAX_PLATFORMS or PJRT_DEVICE, or trace `xlaplug run PROGRAM`."
)


def show_trace(summary: Mapping[str, Any]) -> None:
    print_blocks(_functions(summary["functions"]), labelled(_facts(summary)))


def _functions(rows: list[dict[str, Any]]) -> Table:
    shown = table("Function", "Calls", "Total ms", "Mean us")
    for column in shown.columns[1:]:
        column.justify = "right"
    if len(rest := rows[_MAX_ROWS:]) > 1:
        sums = {name: sum(row[name] for row in rest) for name in ("calls", "seconds")}
        rows = [*rows[:_MAX_ROWS], {"name": f"{len(rest)} others", **sums}]
    for row in rows:
        calls, seconds = row["calls"], row["seconds"]
        shown.add_row(
            row["name"], f"{calls:,}", f"{seconds * 1e3:,.2f}", f"{seconds * 1e6 / calls:,.1f}"
        )
    return shown


def _facts(summary: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for plugin in summary["plugins"]:
        yield "Plugin", f"{plugin['library']} (PJRT API {plugin['api_version']})"
    if summary["plugins"]:
        yield "Compiles", "{count} in {seconds:.2f} s".format(**summary["compiles"])
        moves = (
            f"{in_bytes(size)} {way.replace('_', ' ')}" for way, size in summary["bytes"].items()
        )
        yield "Moved", ", ".join(moves)
    elif not (summary["processes_lost"] or summary["recording"]):
        yield "Plugin", _NO_PLUGIN
    if absent := [row for row in summary["functions"] if row["unimplemented"]]:
        yield "Unimplemented", ", ".join(f"{x['name']} ({x['unimplemented']})" for x in absent)
    for row in summary["functions"]:
        if row["errors"]:
            message = (row["first_error"] or "").strip().partition("\n")[0][:300]
            yield "Failed", f"{row['name']} ({row['errors']}): {message}"
    for found in summary["violations"]:
        message = found["message"]
        if found["severity"] == "error" and found["count"] > 1:
            message += f" It happened {found['count']} times or more."
        if summary["processes"] > 1:
            message += f" ({_process_name(found)})"
        yield f"{found['severity']} {found['rule']}", message
    if summary["validated"] and summary["plugins"] and not summary["violations"]:
        yield "Validation", "No rule was broken."
    for call in summary["in_flight"]:
        where = f"{_process_name(call)}, thread {call['thread']}"
        yield "In flight", f"{call['function']} never returned ({where})"
    yield "Command", summary["ending"]
    calls = f"{summary['calls']:,} calls of {summary['processes']} process(es)"
    if summary["calls_kept"] < summary["calls"]:
        calls = f"the first and last {summary['calls_kept']:,} of {calls}; see --limit"
    yield "Trace", summary["problem"] or f"{summary['file']}, with {calls}"
    if recording := summary["recording"]:
        yield from _recording(recording)


def _recording(recording: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if recording["problem"]:
        yield "Recording", recording["problem"]
    else:
        counts = "{calls:,} call(s) of {programs:,} program(s)".format(**recording)
        yield "Recording", f"{recording['folder']}, with {counts} in {in_bytes(recording['bytes'])}"
    for note in recording["notes"]:
        yield "Note", note
    for gap in recording["gaps"]:
        yield "Incomplete", gap


def _process_name(entry: Mapping[str, Any]) -> str:
    return f"process {entry['pid']}" if entry["rank"] is None else f"rank {entry['rank']}"

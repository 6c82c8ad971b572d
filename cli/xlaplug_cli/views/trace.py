import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from rich.table import Table

from xlaplug_cli.views.layout import in_bytes, labelled, print_blocks, table

_MAX_ROWS = 12
_LONGEST_NAME = 80
_PROGRAM_COLUMNS = {
    "Runs": "executions",
    "Device ms": "device_seconds",
    "Waiting ms": "waiting_seconds",
    "Compile ms": "compile_seconds",
    "Recompiles": "recompiles",
}
_NO_PLUGIN = (
    "The command loaded no PJRT plugin. In JAX and PyTorch/XLA, cpu is a built-in backend. Choose "
    "another with JAX_PLATFORMS or PJRT_DEVICE, as in JAX_PLATFORMS=jaxlib, or trace "
    "`xlaplug run PROGRAM`."
)


def show_trace(summary: Mapping[str, Any]) -> None:
    device_events = summary["profile"]["device_events"] if summary["profile"] else []
    print_blocks(
        _programs(summary["programs"]),
        _device_events(device_events),
        _functions(summary["functions"]),
        labelled(_facts(summary)),
    )


def _table_of_numbers(*headings: str) -> Table:
    shown = table(*headings)
    for column in shown.columns[1:]:
        column.justify = "right"
    return shown


def _programs(rows: list[dict[str, Any]]) -> Table:
    shown = _table_of_numbers("Program", *_PROGRAM_COLUMNS)
    if len({row["library"] for row in rows if row["library"]}) > 1:
        rows = [
            {**x, "name": f"{x['name']} ({os.path.basename(x['library'] or '')})"} for x in rows
        ]
    fields = _PROGRAM_COLUMNS.values()
    if len(rest := rows[_MAX_ROWS:]) > 1:
        sums = {name: sum(row[name] for row in rest) for name in fields}
        rows = [*rows[:_MAX_ROWS], {"name": f"{len(rest)} others", **sums}]
    for row in rows:
        cells = (f"{row[x] * 1e3:,.2f}" if x.endswith("seconds") else f"{row[x]:,}" for x in fields)
        shown.add_row(_shortened(row["name"]), *cells)
    return shown


def _device_events(rows: list[dict[str, Any]]) -> Table:
    shown = _table_of_numbers("Device event", "Count", "Total ms")
    for row in rows[:_MAX_ROWS]:
        shown.add_row(_shortened(row["name"]), f"{row['count']:,}", f"{row['seconds'] * 1e3:,.2f}")
    return shown


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 3] + "..."


def _functions(rows: list[dict[str, Any]]) -> Table:
    shown = _table_of_numbers("Function", "Calls", "Total ms", "Mean us")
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
            yield "Failed", f"{row['name']} ({row['errors']}): {_first_error(row)}"
    yield from _execution_facts(summary["programs"])
    if profile := summary["profile"]:
        if profile["events"]:
            yield "Profile", f"{profile['events']:,} event(s) were merged into the trace."
        for note in profile["notes"]:
            yield "Profile", note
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
    if summary["executions_kept"] < summary["executions"]:
        calls += ". It shows {executions_kept:,} of {executions:,} executions".format(**summary)
    yield "Trace", summary["problem"] or f"{summary['file']}, with {calls}"
    if recording := summary["recording"]:
        yield from _recording(recording)


def _execution_facts(programs: list[dict[str, Any]]) -> Iterator[tuple[str, str]]:
    def listed(field: str) -> str:
        rows = sorted((row for row in programs if row[field]), key=lambda row: -row[field])
        names = [f"{_shortened(row['name'])} ({row[field]:,})" for row in rows[:_MAX_ROWS]]
        return ", ".join(names + ["..."] * (len(rows) > _MAX_ROWS))

    for row in [row for row in programs if row["failed"]][:_MAX_ROWS]:
        yield "Failed", f"{row['name']} ({row['failed']}): {_first_error(row)}"
    # The table is in the order of device time, so it may not show these.
    if names := listed("recompiles"):
        yield "Recompiled", names
    yield from _common_names(programs)
    if names := listed("unfinished"):
        yield "Unfinished", f"{names} had not ended when the process did."
    if names := listed("untimed"):
        yield "Untimed", f"{names} count only until Execute returned: the plugin reported no end."


def _common_names(programs: list[dict[str, Any]]) -> Iterator[tuple[str, str]]:
    """A lambda that is compiled for shape after shape has many rows, each without a recompile."""
    groups = defaultdict(list)
    for row in programs:
        if row["common_name"] and row["executions"]:
            groups[row["common_name"]].append(row)
    for name, rows in groups.items():
        if len(rows) > 1:
            device, compiling = (
                sum(row[field] for row in rows) * 1e3
                for field in ("device_seconds", "compile_seconds")
            )
            yield (
                "Same name",
                f"{len(rows):,} programs called {_shortened(name)} took {device:,.2f} ms on "
                f"devices and {compiling:,.2f} ms to compile. They may be recompiles of one; to "
                "find out, give each function or module its own name.",
            )


def _first_error(row: Mapping[str, Any]) -> str:
    message: str = row["first_error"] or ""
    return message.strip().partition("\n")[0][:300]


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

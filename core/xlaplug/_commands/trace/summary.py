"""Summarizes a run. It counts every call, including those beyond the limit of the trace."""

from collections.abc import Iterator, Sequence
from typing import Any

from xlaplug._commands.trace.programs import summarize_devices, summarize_programs
from xlaplug._commands.trace.records import Process, Totals

_COMPILES = ("PJRT_Client_Compile", "PJRT_Compile")
_TRANSFERS = {
    "to_device": (
        "PJRT_Client_BufferFromHostBuffer",
        "PJRT_AsyncHostToDeviceTransferManager_TransferData",
    ),
    "to_host": ("PJRT_Buffer_ToHostBuffer", "PJRT_Buffer_CopyRawToHost"),
    "between_devices": ("PJRT_Buffer_CopyToDevice", "PJRT_Buffer_CopyToMemory"),
}


def summarize(processes: Sequence[Process], *, was_killed: bool) -> dict[str, Any]:
    totals = _sum_by_function(processes)
    messages = {
        note["function"]: note["error"]
        for process in reversed(processes)
        for note in reversed(process.notes_with("error"))
    }
    compiles = [totals[name] for name in _COMPILES if name in totals]
    libraries = {
        (x["library"], x["api_version"]) for p in processes for x in p.notes_with("library")
    }
    return {
        "processes": len(processes),
        "plugins": [{"library": path, "api_version": api} for path, api in sorted(libraries)],
        "calls": sum(process.calls for process in processes),
        "calls_kept": sum(process.kept for process in processes),
        "programs": summarize_programs(processes),
        "devices": summarize_devices(processes),
        "executions": sum(process.timeline.count for process in processes),
        "executions_kept": sum(process.timeline.kept for process in processes),
        "functions": [
            {
                "name": name,
                "calls": row.calls,
                "seconds": row.nanoseconds / 1e9,
                "bytes": row.bytes,
                "errors": row.errors,
                "unimplemented": row.unimplemented,
                "first_error": messages.get(name),
            }
            for name, row in sorted(totals.items(), key=lambda pair: -pair[1].nanoseconds)
        ],
        "compiles": {
            "count": sum(row.calls for row in compiles),
            "seconds": sum(row.nanoseconds for row in compiles) / 1e9,
        },
        "bytes": {
            direction: sum(totals[name].bytes for name in names if name in totals)
            for direction, names in _TRANSFERS.items()
        },
        "in_flight": [
            {"function": call.function, "thread": call.thread, **_identity(process)}
            for process in processes
            for call in process.in_flight
        ],
        "violations": [
            {**violation, **_identity(process)}
            for process in processes
            for violation in _violations(process, was_killed)
        ],
    }


def _sum_by_function(processes: Sequence[Process]) -> dict[str, Totals]:
    rows: dict[str, list[Totals]] = {}
    for process in processes:
        for name, row in process.totals.items():
            if row.calls:
                rows.setdefault(name, []).append(row)
    return {name: Totals(*map(sum, zip(*each, strict=True))) for name, each in rows.items()}


def _identity(process: Process) -> dict[str, Any]:
    return {"pid": process.pid, "rank": process.rank}


def _violations(process: Process, was_killed: bool) -> Iterator[dict[str, Any]]:
    latest = {(note["rule"], note["function"]): note for note in process.notes_with("rule")}
    for note in latest.values():
        fields = {name: note[name] for name in ("rule", "function", "message", "count")}
        yield {**fields, "severity": "error"}
    # A process that was killed could not destroy its handles, so they do not count as leaks.
    if process.exited or not (was_killed or process.in_flight):
        for name, row in process.totals.items():
            if row.live > 0:
                yield {
                    "rule": "V3",
                    "function": name,
                    "message": f"{name} made {row.live} handle(s) that were never destroyed.",
                    "count": row.live,
                    "severity": "warning",
                }

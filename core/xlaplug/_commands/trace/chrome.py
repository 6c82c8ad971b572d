"""Writes the Trace Event format, which Perfetto and chrome://tracing open."""

import itertools
import json
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from xlaplug._base.escaping import printable
from xlaplug._commands.trace import device_tracks
from xlaplug._commands.trace.programs import name_programs
from xlaplug._commands.trace.records import Process


def trace_text(processes: Sequence[Process], start: int, end: int) -> Iterator[str]:
    """Yield the JSON in pieces, because it is large. `start` and `end` are monotonic times."""
    yield '{"displayTimeUnit": "ns", "traceEvents": ['
    separator = "\n"
    tracks = itertools.count(device_tracks.FIRST_TRACK)
    for process, programs in name_programs(processes).items():
        for event in itertools.chain(
            _events(process, start, end),
            device_tracks.execution_events(process, programs, tracks, start),
            device_tracks.profile_events(process, tracks, start),
        ):
            yield separator + event
            separator = ",\n"
    yield "\n]}\n"


def _events(process: Process, origin: int, end: int) -> Iterator[str]:
    def event(phase: str, name: str, thread: int, time: int, **more: Any) -> str:
        position = {"pid": process.pid, "tid": thread, "ts": (time - origin) / 1e3}
        return json.dumps({"ph": phase, "name": name, **position, **more})

    rank = "" if process.rank is None else f"rank {process.rank}: "
    title = {"name": rank + process.command[:100]}
    yield event("M", "process_name", process.pid, origin, args=title)
    details: dict[tuple[int, int], dict[str, Any]] = {}
    for note in process.notes_with("start"):
        name = "options" if "options" in note else "error"
        details.setdefault((note["thread"], note["start"]), {})[name] = note[name]
    libraries = process.notes_with("library")
    plugins = {x["plugin"]: printable(os.path.basename(x["library"])) for x in libraries}
    categories = defaultdict(lambda: '"plugin"', {n: json.dumps(x) for n, x in plugins.items()})

    for start, nanoseconds, size, thread, function, plugin, status in process.records():
        name, args = process.functions[function], details.get((thread, start))
        if size or status or args:
            args = {**(args or {}), **{k: v for k, v in (("bytes", size), ("code", status)) if v}}
        # This is formatted by hand, because json.dumps would take most of the total time.
        yield (
            f'{{"ph":"X","name":"{name}","cat":{categories[plugin]},"pid":{process.pid},'
            f'"tid":{thread},"ts":{(start - origin) / 1e3:.3f},"dur":{nanoseconds / 1e3:.3f}'
            + (f',"args":{json.dumps(args)}}}' if args else "}")
        )
    for thread, start, name in process.in_flight:
        args = {**details.get((thread, start), {}), "in_flight": True}
        yield event("X", name, thread, start, dur=max(end - start, 0) / 1e3, args=args)
    for note in process.notes_with("rule"):
        yield event(
            "i", note["rule"], note["thread"], note["time"], args={"message": note["message"]}
        )

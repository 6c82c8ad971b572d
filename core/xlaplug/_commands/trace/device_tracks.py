"""Writes the tracks of the devices and of the profilers' planes. Viewers show each as a process."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress

from xlaplug._commands.trace.executions import END_UNKNOWN
from xlaplug._commands.trace.profiles import read_profiles
from xlaplug._commands.trace.programs import Program, name_devices
from xlaplug._commands.trace.records import Process
from xlaplug.errors import InvalidArgumentError

# Linux gives no process or thread a number this large.
FIRST_TRACK = 2**22 + 1


def execution_events(
    process: Process, programs: Mapping[int, Program], tracks: Iterator[int], origin: int
) -> Iterator[str]:
    """Each execution has a span from its launch, and a slice for its turn on the device."""
    groups = {}
    for device, name in name_devices(process).items():
        group = groups[device] = next(tracks)
        yield _title("process", group, group, f"{process.title}: {name}")
        yield _title("thread", group, group, "Device time")
    names = {index: json.dumps(program.name) for index, program in programs.items()}
    for number, one in enumerate(process.timeline.executions()):
        end = one.end or max(process.end, one.start, one.launch)
        args = f'"queued_us":{((one.start or end) - one.launch) / 1e3:.3f}'
        if not one.end:
            args += ',"unfinished":true'
        elif one.status:
            args += ',"untimed":true' if one.status == END_UNKNOWN else f',"code":{one.status}'
        group = groups[one.device]
        # These are formatted by hand, because json.dumps would take most of the total time.
        common = f'"name":{names[one.program]},"pid":{group},"tid":{group}'
        span = f'{common},"cat":"launch","id":"{group}-{number}"'
        yield f'{{"ph":"b",{span},"ts":{(one.launch - origin) / 1e3:.3f},"args":{{{args}}}}}'
        yield f'{{"ph":"e",{span},"ts":{(end - origin) / 1e3:.3f}}}'
        if one.start:
            # A viewer drops a slice that its own rounding makes overlap the one before.
            length = max(end - one.start - 2, 0)
            yield (
                f'{{"ph":"X",{common},"cat":"execution","ts":{(one.start - origin) / 1e3:.3f},'
                f'"dur":{length / 1e3:.3f},"args":{{{args}}}}}'
            )


def profile_events(process: Process, tracks: Iterator[int], origin: int) -> Iterator[str]:
    # Several sessions of one profiler share their tracks.
    groups: dict[tuple[int, str], int] = {}
    threads: dict[tuple[int, int, str], int] = {}
    for profile in read_profiles(process, origin):
        for plane, line in ((x, line) for x in profile.planes for line in x.lines):
            group = thread = None
            for start, event in profile.events(plane, line):
                if thread is None:
                    if not (group := groups.get((profile.owner, plane.name))):
                        group = groups[profile.owner, plane.name] = next(tracks)
                        yield _title("process", group, group, f"{process.title}: {plane.name}")
                    if not (thread := threads.get((group, line.id, line.name))):
                        thread = threads[group, line.id, line.name] = next(tracks)
                        yield _title("thread", group, thread, line.name)
                args = {}
                with suppress(InvalidArgumentError):
                    pairs = map(plane.read_statistic, event.statistics)
                    args = {name: value for name, value in pairs if value is not None}
                yield (
                    f'{{"ph":"X","name":{json.dumps(event.name)},"cat":"profile","pid":{group},'
                    f'"tid":{thread},"ts":{(start - origin) / 1e3:.3f},'
                    f'"dur":{event.picoseconds / 1e6:.3f},"args":{json.dumps(args)}}}'
                )


def _title(kind: str, group: int, thread: int, name: str) -> str:
    position = {"pid": group, "tid": thread, "ts": 0}
    return json.dumps({"ph": "M", "name": f"{kind}_name", **position, "args": {"name": name}})

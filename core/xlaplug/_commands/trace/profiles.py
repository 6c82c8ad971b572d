"""Puts the events of the plugins' own profilers on the trace's clock, and reports on them."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from xlaplug._commands.trace.records import Process
from xlaplug._commands.trace.xspace import Event, Line, Plane, XSpace
from xlaplug.errors import InvalidArgumentError

# A device's clock is matched to the host's only roughly.
_SLACK_NANOSECONDS = 10**9
_MAX_DEVICE_EVENTS = 100


class Profile:
    """The data of one session of a profiler, in a run that began at the monotonic time `start`."""

    def __init__(self, process: Process, note: dict[str, Any], start: int) -> None:
        self.owner: int = note["owner"]
        self.problems: list[str] = []
        self.planes: list[Plane] = []
        self.outside = 0
        self._unix_lead = note["unix_time"] - note["time"]
        self._window = range(start - _SLACK_NANOSECONDS, note["time"] + _SLACK_NANOSECONDS)
        path = process.path.with_suffix(f".profile-{self.owner}-{note['xspace']}")
        try:
            space = XSpace(path.read_bytes())
            self.planes, self.problems = space.planes, space.warnings
        except (OSError, InvalidArgumentError):
            self._note_damage()

    def events(self, plane: Plane, line: Line) -> Iterator[tuple[int, Event]]:
        """Yield each event that has a time within the run, with that time on the trace's clock."""
        try:
            for event in plane.events(line):
                if (start := event.start - self._unix_lead) in self._window:
                    yield start, event
                else:
                    self.outside += 1
        except InvalidArgumentError:
            self._note_damage()

    def _note_damage(self) -> None:
        self.problems.append("Its data is not a valid XSpace.")


def read_profiles(process: Process, start: int) -> Iterator[Profile]:
    return (Profile(process, note, start) for note in process.notes_with("xspace"))


def summarize_profiles(processes: Sequence[Process], start: int) -> dict[str, Any]:
    counts, picoseconds = Counter[str](), Counter[str]()
    notes: list[str] = []
    total = 0
    for process in processes:
        on_host, on_devices = Counter[int](), Counter[int]()
        explained = set()
        for profile in read_profiles(process, start):
            for plane in profile.planes:
                is_device = plane.name.startswith("/device:")
                for line in plane.lines:
                    for _, event in profile.events(plane, line):
                        (on_devices if is_device else on_host)[profile.owner] += 1
                        if is_device:
                            counts[event.name] += 1
                            picoseconds[event.name] += event.picoseconds
            subject = f"The profiler of {_library_name(process, profile.owner)}"
            notes += (f"{subject} had a problem: {problem}" for problem in profile.problems)
            if profile.outside:
                notes.append(
                    f"{subject} gave {profile.outside:,} event(s) that are left out, because their "
                    "times are not Unix times within the run."
                )
            if profile.problems or profile.outside:
                explained.add(profile.owner)
        total += on_host.total() + on_devices.total()
        for owner in (note["plugin"] for note in process.notes_with("library")):
            found = "only events of the host" if on_host[owner] else "no events"
            is_fine = on_devices[owner] or owner in explained
            notes += _describe_sessions(process, owner, None if is_fine else found)
    return {
        "events": total,
        "device_events": [
            {"name": name, "count": counts[name], "seconds": time / 1e12}
            for name, time in picoseconds.most_common(_MAX_DEVICE_EVENTS)
        ],
        "notes": list(dict.fromkeys(notes)),
    }


def _describe_sessions(process: Process, owner: int, shortfall: str | None) -> Iterator[str]:
    name = _library_name(process, owner)
    notes = [note for note in process.notes_with("profiler") if note["owner"] == owner]
    states = Counter(note["profiler"] for note in notes)
    for note in notes:
        if note["profiler"] == "failed":
            yield f"The profiler of {name} failed: {note['reason']}"
    if states["absent"]:
        yield f"{name} has no profiler extension, so the trace has only its calls and executions."
    elif states["started"] > states["ended"]:
        yield (
            f"The events of {name} are lost, because a process ended before it collected them. "
            "Let the command exit normally."
        )
    elif states["started"] and shortfall and not states["failed"]:
        yield f"The profiler of {name} reported {shortfall}."


def _library_name(process: Process, owner: int) -> str:
    return os.path.basename(process.library(owner) or "a plugin")

"""Says in sentences what a recording lacks."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence

from xlaplug._recording.folder import Manifest
from xlaplug._recording.log import Log

_MAX_RANGES = 8
# The layer gives the first seven, and the reader the others.
_REASONS = {
    "precompiled": "the program was loaded in compiled form, from a cache or a saved executable, "
    "so its code was never seen. Turn that cache off, and record again",
    "callbacks": "the program exchanges data with the host while it runs",
    "deleted": "an argument had been deleted or donated",
    "dynamic": "an argument has a dynamic size",
    "type": "an argument has an element type that xlaplug does not know",
    "memory": "the host had no memory for a copy of an argument",
    "unreadable": "an argument held an error, or the plugin could not copy it to the host",
    "program": "the program is missing",
    "shards": "the program also runs on devices whose arguments were not recorded. Record all "
    "ranks in one folder, with a range of calls that is wide enough for each",
    "mismatch": "the arguments differ in type between the devices",
    "files": "a file of the data is missing or cut short",
}


def in_ranges(numbers: Iterable[int]) -> str:
    runs: list[list[int]] = []
    for number in sorted(set(numbers)):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return _runs(runs)


def _runs(runs: Sequence[Sequence[int]]) -> str:
    shown = [f"{first}-{last}" if first < last else str(first) for first, last in runs]
    return ", ".join(shown[:_MAX_RANGES]) + (" and more" if len(shown) > _MAX_RANGES else "")


def _calls(ranges: str, log: Log) -> str:
    return f"call{'' if ranges.isdecimal() else 's'} {ranges} of {log.label}"


def gaps_of(log: Log, manifest: Manifest, reasons: Mapping[int, str]) -> Iterator[str]:
    """`reasons` has the calls that are in the log, but cannot be run again."""
    first, last = manifest.first_call, min(manifest.last_call or log.call_count, log.call_count)
    outside = [(1, min(first - 1, log.call_count)), (max(first, last + 1), log.call_count)]
    if runs := [run for run in outside if run[0] <= run[1]]:
        yield f"The recording lacks {_calls(_runs(runs), log)}, as --record-calls asked."
    for reason in dict.fromkeys(reasons.values()):
        ranges = in_ranges(number for number, each in reasons.items() if each == reason)
        why = _REASONS.get(reason, "of a fault that this xlaplug does not know")
        yield f"The recording lacks {_calls(ranges, log)}, because {why}."

    edges = [first - 1, *sorted(x for x in {*log.calls, *log.dropped} if first <= x <= last)]
    pairs = zip(edges, [*edges[1:], last + 1], strict=True)
    absent = _runs([(before + 1, after - 1) for before, after in pairs if after - before > 1])
    if log.is_damaged or log.stopped is not None:
        lost = _calls(absent, log) if absent else f"the rest of {log.label}"
        yield f"The recording lacks {lost}, because {_cause(log, manifest)}."
    elif absent:
        yield (
            f"The recording lacks {_calls(absent, log)}, because the process ended before the "
            "arguments were stored."
        )
    # A forked worker that runs no program usually leaves through _exit, and nothing is lost.
    if (log.call_count or log.compiles) and not (log.has_exited or log.is_damaged):
        place = f"during or after call {log.call_count}" if log.call_count else "before any call"
        yield f"The recording ends {place} of {log.label}, which did not exit normally."


def _cause(log: Log, manifest: Manifest) -> str:
    if log.is_damaged:
        return "its log is damaged or cut short"
    if log.stopped:
        return f"a write failed ({os.strerror(log.stopped)})"
    return (
        f"the data does not fit in its limit of {manifest.size_limit:,} bytes. Raise "
        "--record-size, or choose calls with --record-calls"
    )

"""Finds the parts of one call in the logs of several processes."""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterator, Mapping
from functools import cache
from typing import NamedTuple, TypeAlias

from xlaplug._recording.log import Log, LoggedCall
from xlaplug._recording.programs import Program, without_locations

# The usable programs of each process, by their numbers in its log.
Programs: TypeAlias = Mapping[Log, Mapping[int, Program]]


class Part(NamedTuple):
    """One process's share of a call. `positions` has the program's index of each of its devices."""

    log: Log
    call: LoggedCall
    program: Program
    positions: tuple[int, ...]


class _Launches(NamedTuple):
    """Calls of a program on some of its devices. Those that were not recorded have no part."""

    program: Program
    times: int
    part: Part | None


def match_parts(programs: Programs) -> list[list[Part]]:
    """Return the parts of each call, in an order that keeps every process's own order.

    Ranks may number a call differently, since each also runs programs of its own. But the nth run
    of a program on a set of devices is the same call in all of them.
    """
    calls: list[list[Part]] = []
    teams: dict[Hashable, dict[tuple[Log, tuple[int, ...]], list[_Launches]]] = defaultdict(dict)
    for log, known in programs.items():
        for program, devices, times, call in _launches_in(log, known):
            positions = _positions(program, devices)
            part = Part(log, call, program, positions) if call else None
            if 0 < len(positions) < program.replicas * program.partitions:
                team = teams[log.job, program.replicas, program.partitions, program.device_ids]
                team.setdefault((log, positions), []).append(_Launches(program, times, part))
            elif part:
                calls.append([part])
    for team in teams.values():
        for members in _without_overlap(team):
            calls += _join(members)
    return _in_order(calls, list(programs))


def _launches_in(
    log: Log, known: Mapping[int, Program]
) -> Iterator[tuple[Program, tuple[int, ...], int, LoggedCall | None]]:
    for (skipped, devices), times in log.skipped.items():
        if skipped in known:
            yield known[skipped], devices, times, None
    for number in sorted({*log.calls, *log.dropped}):
        call = log.calls.get(number)
        program, devices = (call.program, call.devices) if call else log.dropped[number][:2]
        if program is not None and program in known:
            yield known[program], devices, 1, call


def _positions(program: Program, devices: tuple[int, ...]) -> tuple[int, ...]:
    """Return no position if the devices cannot be told apart."""
    index = {device: position for position, device in enumerate(program.device_ids)}
    if len(index.keys() & devices) == len(devices):
        return tuple(index[device] for device in devices)
    # A plugin lists its devices replica by replica.
    is_whole = len(devices) == program.replicas * program.partitions
    return tuple(range(len(devices))) if is_whole else ()


def _without_overlap(
    team: Mapping[tuple[Log, tuple[int, ...]], list[_Launches]],
) -> list[list[list[_Launches]]]:
    """Processes with the same devices belong to different runs of a job."""
    runs: list[tuple[set[int], list[list[_Launches]]]] = []
    for (_, positions), launches in team.items():
        if not (run := next((x for x in runs if x[0].isdisjoint(positions)), None)):
            runs.append(run := (set(), []))
        run[0].update(positions)
        run[1].append(launches)
    return [members for _, members in runs]


def _join(members: list[list[_Launches]]) -> list[list[Part]]:
    shared = set.intersection(*({x.program.code for x in launches} for launches in members))
    # Ranks that reach a function by different lines of Python send different code.
    identify = cache(lambda code: code if code in shared else without_locations(code))
    calls = defaultdict(list)
    for launches in members:
        turns: Counter[Hashable] = Counter()
        for program, times, part in launches:
            identity = identify(program.code)
            turns[identity] += times
            if part:
                calls[identity, turns[identity]].append(part)
    return list(calls.values())


def _in_order(calls: list[list[Part]], logs: list[Log]) -> list[list[Part]]:
    numbered = [(x.call.number, index, x.log) for index, parts in enumerate(calls) for x in parts]
    queues: dict[Log, deque[int]] = {log: deque() for log in logs}
    for _, index, log in sorted(numbered, key=lambda entry: entry[:2]):
        queues[log].append(index)
    done: dict[int, None] = {}

    def next_of(log: Log) -> int | None:
        while queues[log] and queues[log][0] in done:
            queues[log].popleft()
        return queues[log][0] if queues[log] else None

    for log in logs:
        while (first := next_of(log)) is not None:
            # A call waits for the earlier calls of all its processes, unless they wait for it.
            waiting = [first]
            while waiting:
                heads = (next_of(part.log) for part in calls[waiting[-1]])
                if (earlier := next((x for x in heads if x not in waiting), None)) is None:
                    done[waiting.pop()] = None
                else:
                    waiting.append(earlier)
    return [calls[index] for index in done]

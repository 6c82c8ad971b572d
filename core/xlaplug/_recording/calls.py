"""The calls of a recording."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from xlaplug._recording.data import StoredArray
from xlaplug._recording.gaps import in_ranges
from xlaplug._recording.log import Log
from xlaplug._recording.matching import Part
from xlaplug._recording.programs import Program, with_replicas


@dataclass(frozen=True, eq=False)
class Call:
    """One run of a program, on all of its devices.

    Attributes:
        number: As `--record-calls` counts. If the call spans processes, it is the lowest rank's.
        process: A label for messages, such as "rank 0".
        sources: For each parameter, the earlier call and the index of the result that it is.
    """

    number: int
    process: str
    program: Program
    sources: list["tuple[Call, int] | None"] = field(repr=False)
    _folder: Path = field(repr=False)
    _arrays: list[tuple[StoredArray, ...]] = field(repr=False)

    def arguments(self) -> list[list[NDArray[Any]]]:
        """Load read-only arrays, indexed by parameter and then by device, replica by replica.

        Raises:
            DataLossError: A file is damaged.
        """
        load = cache(partial(StoredArray.load, folder=self._folder))
        return [[load(shard) for shard in shards] for shards in self._arrays]


class CallBuilder:
    """Makes calls from their parts. Give it the calls in order, so that it finds their sources."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._is_present = cache(partial(StoredArray.is_present, folder=folder))
        self._built: dict[tuple[Log, int], tuple[Call, tuple[int, ...]]] = {}
        self._with_replicas = cache(with_replicas)

    def separate(self, parts: Sequence[Part]) -> list[Sequence[Part]]:
        """Make each part a call of its own, if other replicas are missing but are not needed.

        PyTorch/XLA compiles a program for all devices, and may then run it on only one.
        """
        if sum(len(part.positions) for part in parts) >= parts[0].program.replicas:
            return [parts]
        separate: list[Sequence[Part]] = []
        for part in parts:
            count = len(part.call.devices)
            if not (count and (program := self._with_replicas(part.program, count))):
                return [parts]
            separate.append([part._replace(program=program, positions=tuple(range(count)))])
        return separate

    def build(self, parts: Sequence[Part]) -> Call | str:
        """Return the call, or else the reason why it cannot be run again."""
        first = min(parts, key=lambda part: part.log.rank or 0)
        size = first.program.replicas * first.program.partitions
        rows = {x: (part, row) for part in parts for row, x in enumerate(part.positions)}
        if len(rows) != size or max(rows) != size - 1:
            return "shards"
        ordered = [rows[position] for position in range(size)]
        arrays = [_row_of(part.call.arguments, part, row) for part, row in ordered]
        if len({tuple(array.type for array in row) for row in arrays}) != 1:
            return "mismatch"
        if not all(self._is_present(array) for row in arrays for array in row):
            return "files"
        origins = [self._sources(part, row, x) for x, (part, row) in enumerate(ordered)]
        sources = [x[0] if len(set(x)) == 1 else None for x in zip(*origins, strict=True)]
        columns = list(zip(*arrays, strict=True))
        label = _label({part.log: None for part in parts})
        call = Call(first.call.number, label, first.program, sources, self._folder, columns)
        for part in parts:
            self._built[part.log, part.call.number] = call, part.positions
        return call

    def _sources(self, part: Part, row: int, position: int) -> list[tuple[Call, int] | None]:
        """A result counts only if it stays at its position, among equally many devices."""
        size = part.program.replicas * part.program.partitions
        found: list[tuple[Call, int] | None] = []
        for source in _row_of(part.call.sources, part, row):
            found.append(None)
            if source and (built := self._built.get((part.log, source.call))):
                call, positions = built
                is_in_place = positions[source.row : source.row + 1] == (position,)
                if is_in_place and call.program.replicas * call.program.partitions == size:
                    found[-1] = call, source.result
        return found


def _row_of(values: list[Any], part: Part, row: int) -> list[Any]:
    width = len(values) // len(part.positions)
    return values[row * width : (row + 1) * width]


def _label(logs: Iterable[Log]) -> str:
    ranks = [log.rank for log in logs if log.rank is not None]
    labels = [log.label for log in logs]
    if len(set(ranks)) == len(labels) > 1:
        return f"ranks {in_ranges(ranks)}"
    return ", ".join(labels)

"""The executables of one model, of which the most recently used are kept."""

import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import count
from operator import itemgetter
from typing import Any

from xlaplug._base.log import logger
from xlaplug._programs.array_type import ArrayType
from xlaplug._programs.models.exported import ExportedModel, StaticProgram
from xlaplug._runtime.models.placement import Placement


class Program:
    """An executable. Its caller has a list of all the model's weights and then all its inputs."""

    def __init__(
        self,
        key: Hashable,
        model: ExportedModel,
        static: StaticProgram,
        executable: Callable[..., Sequence[Any]],
    ) -> None:
        weights = {name: position for position, name in enumerate(model.weights)}
        everything = range(len(weights) + len(model.inputs))
        self.key, self.executable = key, executable
        # The code is dropped, as it may be large.
        self.static = static._replace(code=b"")
        self.positions = static.arguments(weights, everything[len(weights) :])
        self.select = _selector(self.positions)
        # The executable checks its own arguments, but it never sees these inputs.
        self.unused = sorted(set(range(len(model.inputs))).difference(static.inputs))
        self.updates = [weights[name] for name in static.updates]
        # Whether the executable takes the whole list, and returns just the outputs.
        self.is_direct = self.positions == [*everything] and not (static.updates or static.checks)
        self.last_use = 0


class Programs:
    """A lookup takes no lock, so a call never waits while another thread compiles a new shape."""

    def __init__(self, model: ExportedModel, placement: Placement, limit: int) -> None:
        # This was the last result of `get`, so a caller that needs it again may just take it.
        self.latest: Program | None = None
        self.compiles = 0
        self._by_key: dict[Hashable, Program] = {}
        self._clock = count(1)
        self._model, self._placement, self._limit = model, placement, limit
        self._compiling = threading.Lock()

    def get(self, key: Hashable, types: Iterable[ArrayType]) -> Program:
        """The types are read only if the program must be compiled."""
        self.latest = program = self._by_key.get(key) or self._add(key, list(types))
        program.last_use = next(self._clock)
        return program

    def _add(self, key: Hashable, types: Sequence[ArrayType]) -> Program:
        with self._compiling:
            if (program := self._by_key.get(key)) is None:
                logger.debug("The model %s is compiled for the shapes %s.", self._model.name, key)
                model, placement = self._model, self._placement
                compiled = model.compile(types, placement.platform, placement.compile)
                program = Program(key, model, *compiled)
                program.last_use = next(self._clock)
                self.compiles += 1
                if len(self._by_key) == self._limit:
                    del self._by_key[min(self._by_key.values(), key=lambda x: x.last_use).key]
                self._by_key[key] = program
            return program


def _selector(positions: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    # With a single index, itemgetter would return the item instead of a sequence.
    if len(positions) > 1:
        return itemgetter(*positions)
    return lambda arrays: [arrays[position] for position in positions]

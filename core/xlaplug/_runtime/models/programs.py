"""The executables of one model, of which the most recently used are kept."""

import threading
from collections.abc import Callable, Hashable, Sequence
from itertools import count
from operator import itemgetter
from typing import Any

from xlaplug._base.log import logger
from xlaplug._programs.array_type import ArrayType
from xlaplug._programs.models.exported import ExportedModel, StaticProgram
from xlaplug._runtime.models.placement import Placement


class Program:
    """An executable. Its caller has a list of all the model's weights and then all its inputs."""

    __slots__ = ("executable", "last_use", "positions", "select", "static", "unused", "updates")

    def __init__(
        self, model: ExportedModel, static: StaticProgram, executable: Callable[..., Sequence[Any]]
    ) -> None:
        weights = {name: position for position, name in enumerate(model.weights)}
        everything = range(len(weights) + len(model.inputs))
        self.executable = executable
        self.positions = static.arguments(weights, everything[len(weights) :])
        self.select = None if self.positions == list(everything) else _selector(self.positions)
        # The executable checks its own arguments, but it never sees these inputs.
        self.unused = sorted(set(range(len(model.inputs))).difference(static.inputs))
        self.updates = [weights[name] for name in static.updates]
        self.last_use = 0
        # This is None if the results are just the outputs. The code is dropped, as it may be large.
        self.static = static._replace(code=b"") if static.updates or static.checks else None


class Programs:
    """A lookup takes no lock, so a call never waits while another thread compiles a new shape."""

    def __init__(self, model: ExportedModel, placement: Placement, limit: int) -> None:
        self.by_key: dict[Hashable, Program] = {}
        self.clock = count(1)
        self.compiles = 0
        self._model, self._placement, self._limit = model, placement, limit
        self._compiling = threading.Lock()

    def add(self, key: Hashable, types: Sequence[ArrayType]) -> Program:
        with self._compiling:
            if (program := self.by_key.get(key)) is None:
                logger.debug("The model %s is compiled for the shapes %s.", self._model.name, key)
                model, placement = self._model, self._placement
                program = Program(
                    model, *model.compile(types, placement.platform, placement.compile)
                )
                program.last_use = next(self.clock)
                self.compiles += 1
                if len(self.by_key) == self._limit:
                    del self.by_key[min(self.by_key, key=lambda x: self.by_key[x].last_use)]
                self.by_key[key] = program
            return program


def _selector(positions: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    # With a single index, itemgetter would return the item instead of a sequence.
    if len(positions) > 1:
        return itemgetter(*positions)
    return lambda arrays: [arrays[position] for position in positions]

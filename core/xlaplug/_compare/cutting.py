"""Writes some steps of a program as a program of their own."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import count
from typing import NamedTuple

from xlaplug._base import jaxlib_adapter as jaxlib
from xlaplug._compare.graph import SHARDING_ATTRIBUTES, TOKEN, Block, Graph, Step, Variable
from xlaplug._compare.runnable import Runnable, partitioned
from xlaplug._programs.array_type import mlir_type


class ManualMesh(NamedTuple):
    """The mesh of a `shard_map`. `reference` and the keys of `axes` are as MLIR prints them."""

    reference: str
    axes: dict[str, int]


class Scope(NamedTuple):
    """The devices on which the steps of a block run."""

    graph: Graph
    replicas: int = 1
    partitions: int = 1
    manual: ManualMesh | None = None


class Piece:
    """Steps in their order, with the values that they take from the rest and give to it.

    It runs on one device, unless a step needs several or `is_sharded` asks for them.
    """

    def __init__(
        self,
        scope: Scope,
        steps: Iterable[Step],
        results: Iterable[Variable],
        *,
        is_sharded: bool = False,
    ) -> None:
        self.scope, self.steps = scope, _with_needed_producers(steps)
        self.results = [x for x in dict.fromkeys(results) if x.array]
        made = {x for step in self.steps for x in step.results}
        used = dict.fromkeys([*(x for step in self.steps for x in step.inputs), *self.results])
        self._taken = [x for x in used if x not in made]
        self.parameters = [x for x in self._taken if x.type != TOKEN]
        self.is_sharded = is_sharded
        self._has_devices = is_sharded or any(step.needs_devices for step in self.steps)

    @cached_property
    def generic_text(self) -> str:
        scope, writer = self.scope, _Writer(self._has_devices and not self.scope.manual)
        if self._has_devices and scope.manual:
            main = writer.function(self._in_manual_region(scope.manual))
        else:
            main = writer.function(Block(self.parameters, self._steps_and_tokens(), self.results))
        counts = f"mhlo.num_partitions = {scope.partitions} : i32, "
        counts += f"mhlo.num_replicas = {scope.replicas} : i32"
        stated = f"attributes {{{counts}}} " if self._has_devices else ""
        body = "\n".join([main, *scope.graph.definitions(main)])
        return f"module {stated}{{\n{body}\n}}"

    def to_runnable(self, generic_text: str | None = None) -> Runnable:
        """Print it as frameworks do. Raises FailedPreconditionError if the piece is not valid."""
        scope, text = self.scope, generic_text or self.generic_text
        if "dense_resource" in text:
            text += "\n" + "".join(scope.graph.module.ir.operation.get_asm().partition("{-#")[1:])
        with jaxlib.translating_errors():
            parsed = jaxlib.mlir_ir().Module.parse(text, scope.graph.module.ir.context)
            code = bytes(parsed.operation.get_asm(binary=True, assume_verified=True))
        if not self._has_devices:
            return Runnable(code)
        if scope.partitions == 1:
            return Runnable(code, scope.replicas)
        return partitioned(code, scope.partitions, is_stacked=scope.manual is not None)

    def _steps_and_tokens(self) -> list[Step]:
        tokens = [x for x in self._taken if x.type == TOKEN]
        return [*(Step("stablehlo.after_all", [], [x], {}) for x in tokens), *self.steps]

    def _in_manual_region(self, mesh: ManualMesh) -> Block:
        """Each array gets a first dimension, along which each device has its own value."""
        size, axes = math.prod(mesh.axes.values()), ", ".join(mesh.axes)

        def stacked(values: Sequence[Variable], length: int) -> list[Variable]:
            return [_stacked(x, length, mesh.reference, axes) for x in values]

        def reshapes(sources: Sequence[Variable], targets: Sequence[Variable]) -> list[Step]:
            pairs = zip(sources, targets, strict=True)
            return [Step("stablehlo.reshape", [x], [y], {}) for x, y in pairs]

        def shardings(values: Sequence[Variable]) -> str:
            listed = (x.sharding.removeprefix("sdy.sharding = #sdy.sharding") for x in values)
            return f"#sdy.sharding_per_value<[{', '.join(listed)}]>"

        parameters, results = stacked(self.parameters, size), stacked(self.results, size)
        taken, given = stacked(self.parameters, 1), stacked(self.results, 1)
        steps = [
            *reshapes(taken, self.parameters),
            *self._steps_and_tokens(),
            *reshapes(self.results, given),
        ]
        attributes = {
            "in_shardings": shardings(parameters),
            "out_shardings": shardings(results),
            "manual_axes": f"#sdy<manual_axes{{{axes}}}>",
        }
        region = Block(taken, steps, given, "sdy.return")
        manual = Step("sdy.manual_computation", parameters, results, attributes, [region])
        return Block(parameters, [manual], results)


def _stacked(value: Variable, length: int, mesh: str, axes: str) -> Variable:
    if value.array is None:
        return value
    name, shape = value.array
    dimensions = ", ".join([f"{{{axes}}}", *["{}"] * len(shape)])
    sharding = f"sdy.sharding = #sdy.sharding<{mesh}, [{dimensions}]>"
    return Variable(mlir_type(name, (length, *shape)), None, sharding=sharding)


def _with_needed_producers(steps: Iterable[Step]) -> list[Step]:
    """A tuple or an array of dynamic shape cannot be passed in, so the piece must compute it."""
    ordered: dict[Step, None] = {}
    own = list(steps)
    for step in own:
        pending = [step]
        while pending:
            inputs = (x for x in pending[-1].inputs if x.array is None and x.type != TOKEN)
            missing = [x.producer for x in inputs if x.producer and x.producer not in ordered]
            if missing:
                pending += missing
            else:
                ordered[pending.pop()] = None
    return list(ordered)


class _Writer:
    """Writes MLIR's generic form, in which every operation is spelled alike."""

    def __init__(self, keeps_shardings: bool) -> None:
        self._keeps_shardings = keeps_shardings
        self._names: dict[Variable, str] = {}
        self._numbers = count()
        self._depth = 0

    def function(self, block: Block) -> str:
        self._keeps_shardings |= any(x.name == "sdy.manual_computation" for x in block.steps)
        parameters = ", ".join(f"{self._new(x)}: {self._declared(x)}" for x in block.parameters)
        results = ", ".join(map(self._declared, block.results))
        return f"func.func @main({parameters}) -> ({results}) {{\n{self._body(block)}\n}}"

    def _declared(self, value: Variable) -> str:
        is_stated = self._keeps_shardings and value.sharding
        return f"{value.type} {{{value.sharding}}}" if is_stated else value.type

    def _new(self, value: Variable) -> str:
        self._names[value] = f"%v{next(self._numbers)}"
        return self._names[value]

    def _body(self, block: Block) -> str:
        end = Step(block.terminator, block.results, [], {})
        return "\n".join(line for step in [*block.steps, end] for line in self._lines(step))

    def _lines(self, step: Step) -> Iterator[str]:
        if step.is_marker and not self._keeps_shardings:
            self._names[step.results[0]] = self._names[step.operands[0]]
            return
        operands = ", ".join(self._names[x] for x in step.operands)
        regions = ", ".join(map(self._region, step.regions))
        stated = dict(step.attributes)
        if self._depth and step.is_random and "rng_algorithm" in stated:
            # A loop or a branch can be compared as a whole only if both sides draw the same bits.
            stated["rng_algorithm"] = stated["rng_algorithm"].replace("DEFAULT", "THREE_FRY")
        attributes = ", ".join(
            f'"{name}" = {text}'
            for name, text in stated.items()
            if self._keeps_shardings or name not in SHARDING_ATTRIBUTES
        )
        results = ", ".join(map(self._new, step.results))
        takes, gives = (", ".join(x.type for x in side) for side in (step.operands, step.results))
        yield (
            f'{results and results + " = "}"{step.name}"({operands}) {regions and f"({regions})"} '
            f"{{{attributes}}} : ({takes}) -> ({gives})"
        )

    def _region(self, block: Block) -> str:
        parameters = ", ".join(f"{self._new(x)}: {x.type}" for x in block.parameters)
        self._depth += 1
        body = self._body(block)
        self._depth -= 1
        return f"{{\n^bb0({parameters}):\n{body}\n}}"

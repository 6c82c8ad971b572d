"""Runs steps one at a time, so that no compiler can fuse them."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import count

from xlaplug._compare import rounding
from xlaplug._compare.control_flow import CannotFollowError, Values, follow
from xlaplug._compare.cutting import Piece, Scope
from xlaplug._compare.graph import Block, Step, Variable
from xlaplug._compare.operation_rule import Rule, rounds, rule_of
from xlaplug._compare.pair import Pair, Run
from xlaplug._compare.results import Value
from xlaplug._compare.worker import FaultError

MAX_ITERATIONS = 20_000
_SHORT_CONSTANT = 200


class Stepper:
    def __init__(self, pair: Pair, on_step: Callable[[], None]) -> None:
        self.pair, self._on_step = pair, on_step
        self._pieces: dict[Step, Piece] = {}
        self._blocks: dict[int, Piece] = {}
        self._gaps: dict[Step, float | None] = {}

    def alone(self, scope: Scope, step: Step) -> Piece:
        """Return the step as a piece. It keeps those constants that a compiler may need to see."""
        if step not in self._pieces:
            needs = step.regions or step.target or "dynamic_" in step.name
            takes_any = step.is_control_flow or step.name.endswith("_slice")
            producers = [x.producer for x in step.inputs if needs and not takes_any]
            constants = [x for x in producers if x and _is_short_constant(x)]
            self._pieces[step] = Piece(scope, [*constants, step], step.results)
        return self._pieces[step]

    def in_order(
        self, scope: Scope, steps: Iterable[Step], values: Values, kept: Collection[Variable]
    ) -> Iterator[tuple[Step, Piece]]:
        """Yield each step that computes arrays. A value leaves `values` after its last use."""
        pieces = [(step, self.alone(scope, step)) for step in steps]
        last_use = {x: step for step, piece in pieces for x in (*piece.results, *piece.parameters)}
        kept = set(kept)
        for step, piece in pieces:
            self._on_step()
            if step.is_marker and step.operands[0] in values:
                values[step.results[0]] = values[step.operands[0]]
            elif piece.results:
                yield step, piece
            for variable in (*piece.parameters, *piece.results):
                if last_use[variable] is step and variable not in kept:
                    values.pop(variable, None)

    def values_of(
        self,
        scope: Scope,
        steps: Sequence[Step],
        given: Mapping[Variable, Value],
        wanted: Collection[Variable],
    ) -> Values:
        """Return the reference's values, except those that neither plugin can compute."""
        values = dict(given)
        for step, piece in self.in_order(scope, ancestors(steps, wanted), values, wanted):
            if all(x in values for x in piece.parameters):
                try:
                    values |= self.run(self.pair.on_reference, piece, values)
                except FaultError:
                    values |= self.without_reference(step, piece, values)
        return {x: values[x] for x in wanted if x in values}

    def without_reference(self, step: Step, piece: Piece, values: Values) -> Values:
        """Compute what the reference cannot, such as a vendor's call, so that the rest can run."""
        with suppress(FaultError, CannotFollowError):
            if step.is_control_flow:
                return follow(piece.scope, step, values, self._values_of_block)
            # A callback's address belongs to the process that was recorded.
            if "callback" not in step.target:
                return self.run(self.pair.on_plugin, piece, values)
        return {}

    def run(self, run: Run, piece: Piece, values: Mapping[Variable, Value]) -> Values:
        if any(x not in values for x in piece.parameters):
            raise CannotFollowError
        results = run(self.pair.runnable(piece), [values[x] for x in piece.parameters])
        return dict(zip(piece.results, results, strict=True))

    def with_rounding(
        self,
        piece: Piece,
        given: Mapping[Variable, Value],
        seed: int,
        units: Callable[[float], float],
    ) -> Values:
        """Run on the reference, and move each value that an honest compiler may round otherwise.

        `units` gives the size of a move for a type with that epsilon.
        """

        def moved(value: Value, gap: float = 0, *, is_input: bool = False) -> Value:
            gap = max(gap, rounding.epsilon(value[0].dtype.name))
            return rounding.moved(value, seed, units(gap), gap=gap, is_input=is_input)

        values = {x: moved(value, is_input=True) for x, value in given.items()}
        for step, alone in self.in_order(piece.scope, piece.steps, values, piece.results):
            gap, inputs = self._gap(step), values
            if step.is_control_flow and gap:
                inputs = {x: moved(values[x], gap, is_input=True) for x in alone.parameters}
            results = self.run(self.pair.on_reference, alone, inputs)
            values |= {x: v if gap is None else moved(v, gap) for x, v in results.items()}
        return values

    def on_plugin(self, piece: Piece, given: Mapping[Variable, Value]) -> Values:
        """Run the piece on the plugin in parts: a lone loop by its blocks, and others by steps."""
        values, run = dict(given), partial(self.run, self.pair.on_plugin)
        if len(piece.steps) == 1 and piece.steps[0].is_control_flow:
            visits = count()

            def run_block(scope: Scope, block: Block, given: Values) -> Values:
                self._on_step()
                # On the plugin's own values, a loop may never end.
                if next(visits) > 2 * MAX_ITERATIONS:
                    raise CannotFollowError
                return run(self.whole_block(scope, block), given)

            return follow(piece.scope, piece.steps[0], values, run_block)
        for step, alone in self.in_order(piece.scope, piece.steps, values, piece.results):
            results = run(alone, values)
            if rule_of(step) is Rule.EXACT and narrowest_gap(step):
                # Alone, a step may give either zero. That must not excuse a result which changes.
                right = self.run(self.pair.on_reference, alone, values)
                results = {x: rounding.with_zeros_of(right[x], results[x]) for x in results}
            values |= results
        return values

    def whole_block(self, scope: Scope, block: Block) -> Piece:
        if id(block) not in self._blocks:
            self._blocks[id(block)] = Piece(scope, block.steps, block.results)
        return self._blocks[id(block)]

    def _values_of_block(self, scope: Scope, block: Block, given: Values) -> Values:
        return self.values_of(scope, block.steps, given, block.results)

    def _gap(self, step: Step) -> float | None:
        """Return the epsilon of the narrowest type inside a step, or None if it never rounds."""
        if step not in self._gaps:
            self._gaps[step] = narrowest_gap(step) if step.is_control_flow else 0.0
            if not rounds(step):
                self._gaps[step] = None
        return self._gaps[step]


def narrowest_gap(step: Step) -> float:
    types = (x.array for inner in step.nested() for x in inner.results)
    return max((rounding.epsilon(x.dtype_name) for x in types if x), default=0.0)


def ancestors(steps: Sequence[Step], wanted: Iterable[Variable]) -> list[Step]:
    """Return the steps that `wanted` depend on, in their order."""
    needed, found = set(wanted), []
    for step in reversed(steps):
        if not needed.isdisjoint(step.results):
            needed.update(step.inputs)
            found.append(step)
    return found[::-1]


def _is_short_constant(step: Step) -> bool:
    return step.name == "stablehlo.constant" and len(step.attributes["value"]) < _SHORT_CONSTANT

"""Tries a program's operations on generated values, for faults that its results do not show.

An error in a gradient is lost when a weight is rounded, and one in bfloat16 is lost among that
type's own errors. The program's own values would cost twice the time, so they are computed only
when there is a suspect.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace

import numpy as np

from xlaplug._compare import inputs
from xlaplug._compare.control_flow import Values
from xlaplug._compare.cutting import Piece, Scope
from xlaplug._compare.graph import Block, Step, Variable
from xlaplug._compare.operation_rule import Rule, rule_of
from xlaplug._compare.runnable import differing_results
from xlaplug._compare.stepping import Stepper
from xlaplug._compare.trials import try_piece
from xlaplug._compare.worker import FaultError

# Many operations share one compile, which costs less than a compile for each.
_BATCH_STEPS, _BATCH_ELEMENTS = 256, 1 << 24


def spot_check(stepper: Stepper, scope: Scope) -> dict[Step, float] | None:
    """Return the error of each step that was tried, or None if one of them is a suspect."""
    pieces = {x: stepper.alone(scope, x) for x in _operations(scope.graph.main)}
    pieces = {x: y for x, y in pieces.items() if y.results and all(z.array for z in y.parameters)}
    # A compiler chooses its kernel by the shape, so each shape is tried.
    distinct = {piece.generic_text: step for step, piece in pieces.items()}
    errors = dict.fromkeys(distinct.values(), 0.0)
    try:
        for batch in _batches(distinct.values()):
            for step, values in _differing(stepper, scope, {x: pieces[x] for x in batch}):
                if (trial := try_piece(stepper, pieces[step], values, step)).fault:
                    return None
                errors[step] = max(errors[step], trial.error)
    except FaultError:
        return None
    return {step: errors[step] for step in pieces if step in errors}


def _differing(
    stepper: Stepper, scope: Scope, pieces: Mapping[Step, Piece]
) -> Iterator[tuple[Step, Values]]:
    """Run the pieces as one program, and yield each that is not identical, with its inputs."""
    # None takes another's result, so that the compiler cannot fuse them.
    own = {
        step: {x: Variable(x.type, x.array) for x in piece.parameters}
        for step, piece in pieces.items()
    }
    steps = [_renamed(x, own[step]) for step, piece in pieces.items() for x in piece.steps]
    joined = Piece(scope, steps, [x for piece in pieces.values() for x in piece.results])
    pair = stepper.pair
    pair.begin_compile(runnable := pair.runnable(joined))
    any_size = {y for x in filter(_takes_any_size, pieces) for y in own[x].values()}
    for values in _value_sets(joined.parameters, any_size):
        given = list(values.values())
        expected, found = pair.on_reference(runnable, given), pair.on_plugin(runnable, given)
        differing = {joined.results[index] for index in differing_results(found, expected)}
        for step, piece in pieces.items():
            if not differing.isdisjoint(piece.results):
                yield step, {x: values[y] for x, y in own[step].items()}


def _takes_any_size(step: Step) -> bool:
    """A reduction of huge terms or NaN depends on their order, so it would always be a suspect."""
    return not step.regions and rule_of(step) in (Rule.EXACT, Rule.FUNCTION, Rule.FORMULA)


def _value_sets(parameters: Sequence[Variable], any_size: Set[Variable]) -> Iterator[Values]:
    """Yield ordinary values, and then extreme ones for the floats among `any_size`."""
    for arrays in inputs.generated([x.array for x in parameters], seed=0):
        values: Values = {x: (array,) for x, array in zip(parameters, arrays, strict=True)}
        yield values
    random = np.random.default_rng(0)
    yield values | {
        x: (inputs.extreme(x.array, random),)
        for x in parameters
        if x in any_size and x.array and "float" in x.array.dtype_name
    }


def _renamed(step: Step, names: Mapping[Variable, Variable]) -> Step:
    def each(values: Sequence[Variable]) -> list[Variable]:
        return [names.get(x, x) for x in values]

    regions = [
        x._replace(steps=[_renamed(y, names) for y in x.steps], results=each(x.results))
        for x in step.regions
    ]
    return replace(step, operands=each(step.operands), regions=regions) if step.inputs else step


def _operations(block: Block) -> Iterator[Step]:
    for step in block.steps:
        if step.is_control_flow:
            for region in step.regions:
                yield from _operations(region)
        elif not step.needs_devices and not step.is_marker:
            yield step


def _elements(step: Step) -> int:
    return sum(math.prod(x.array.shape) for x in (*step.inputs, *step.results) if x.array)


def _batches(steps: Iterable[Step]) -> Iterator[list[Step]]:
    batch: list[Step] = []
    for step in steps:
        if batch and (
            len(batch) == _BATCH_STEPS or sum(map(_elements, [*batch, step])) > _BATCH_ELEMENTS
        ):
            yield batch
            batch = []
        batch.append(step)
    if batch:
        yield batch

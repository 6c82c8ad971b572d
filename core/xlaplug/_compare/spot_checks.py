"""Tries a program's operations on generated values, for faults that its results do not show.

An error in a gradient is lost when a weight is rounded, and one in bfloat16 is lost among that
type's own errors. The program's own values would cost twice the time, so they are computed only
when there is a suspect.
"""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from xlaplug._compare import inputs
from xlaplug._compare.cutting import Piece, Scope
from xlaplug._compare.graph import Block, Step, Variable
from xlaplug._compare.operation_rule import Rule, rule_of
from xlaplug._compare.stepping import Stepper
from xlaplug._compare.trials import try_piece
from xlaplug._compare.worker import FaultError

# Exact operations need no noise to be measured, so many of them share one compile.
_BATCH_STEPS, _BATCH_ELEMENTS = 64, 1 << 24
_SIZE = re.compile(r"(?<=[<x])\d+(?=x)")


def spot_check(stepper: Stepper, scope: Scope) -> dict[Step, float] | None:
    """Return the error of each step that was tried, or None if one of them is a suspect."""
    pieces = {x: stepper.alone(scope, x) for x in _operations(scope.graph.main)}
    pieces = {x: y for x, y in pieces.items() if y.results and all(z.array for z in y.parameters)}
    alike: dict[str, list[Step]] = {}
    exact: dict[str, Step] = {}
    for step, piece in pieces.items():
        if rule_of(step) is not Rule.EXACT:
            alike.setdefault(piece.generic_text, []).append(step)
        else:
            # Of those that differ only in their sizes, the largest stands for all.
            form = _SIZE.sub("", piece.generic_text)
            exact[form] = max(exact.get(form, step), step, key=_elements)

    errors: dict[Step, float] = {}
    batches = ((x, _side_by_side(scope, [pieces[y] for y in x])) for x in _batches(exact.values()))
    for steps, piece in [*((x, pieces[x[0]]) for x in alike.values()), *batches]:
        for arrays in inputs.generated([x.array for x in piece.parameters], seed=0):
            values = {x: (array,) for x, array in zip(piece.parameters, arrays, strict=True)}
            try:
                trial = try_piece(stepper, piece, values, steps[0])
            except FaultError:
                # The reference may take only the program's own values.
                return None
            if trial.fault:
                return None
            errors |= dict.fromkeys(steps, max(trial.error, errors.get(steps[0], 0)))
    return {step: errors[step] for step in pieces if step in errors}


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


def _side_by_side(scope: Scope, pieces: Sequence[Piece]) -> Piece:
    """Join pieces so that none takes another's result, and the compiler cannot fuse them."""
    steps = []
    for piece in pieces:
        own = {x: Variable(x.type, x.array) for x in piece.parameters}
        steps += [
            replace(x, operands=[own.get(y, y) for y in x.operands]) if x.operands else x
            for x in piece.steps
        ]
    return Piece(scope, dict.fromkeys(steps), [x for piece in pieces for x in piece.results])

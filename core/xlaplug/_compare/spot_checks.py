"""Tries a sample of a program's operations, for faults that are too small to show in its results.

A small error in a gradient is lost when a weight is rounded, and one in bfloat16 is lost among
that type's own errors. Only an operation that rounds is likely to have such an error.
"""

import math
from collections import Counter
from contextlib import suppress
from functools import partial

from xlaplug._compare.control_flow import CannotFollowError, Values, follow
from xlaplug._compare.cutting import Piece, Scope
from xlaplug._compare.graph import Block, Step
from xlaplug._compare.operation_rule import rounds
from xlaplug._compare.stepping import Stepper, ancestors, narrowest_gap
from xlaplug._compare.trials import try_piece
from xlaplug._compare.worker import FaultError

# A loop's first iteration often has only zeros.
_ITERATIONS = 3
# The sample's inputs are computed at once. Larger ones are left to the search, which needs less.
_MAX_BYTES = 1 << 30


class _NeedsSearchError(Exception):
    pass


def spot_check(
    stepper: Stepper, scope: Scope, block: Block, given: Values
) -> dict[Step, float] | None:
    """Return the error of each step that was tried, or None if every step must be."""
    errors: dict[Step, float] = {}
    try:
        _check(stepper, errors, scope, block._replace(results=()), given)
    except (_NeedsSearchError, FaultError, CannotFollowError):
        return None
    return errors


def _check(
    stepper: Stepper, errors: dict[Step, float], scope: Scope, block: Block, given: Values
) -> Values:
    alike: dict[object, list[Step]] = {}
    for step in block.steps:
        if step.is_control_flow:
            alike[step] = [step] * bool(narrowest_gap(step))
        elif rounds(step) and (piece := stepper.alone(scope, step)).results:
            alike.setdefault(piece.generic_text, []).append(step)
    chosen = dict.fromkeys(x for steps in alike.values() for x in steps[:1] + steps[-1:])
    wanted = [
        *(x for step in chosen for x in stepper.alone(scope, step).parameters),
        *block.results,
    ]
    wanted = [x for x in dict.fromkeys(wanted) if x.array and x not in given]
    if (
        sum(math.prod(x.array.shape) * x.array.dtype.itemsize for x in wanted if x.array)
        > _MAX_BYTES
    ):
        raise _NeedsSearchError
    values = dict(given)
    if wanted:
        exposing = Piece(scope, ancestors(block.steps, wanted), wanted)
        values |= stepper.run(stepper.pair.on_reference, exposing, given)

    def visit(visits: Counter[int], scope: Scope, block: Block, given: Values) -> Values:
        visits[id(block)] += 1
        if visits[id(block)] > _ITERATIONS:
            raise CannotFollowError
        return _check(stepper, errors, scope, block, given)

    for step, piece in stepper.in_order(scope, chosen, values, block.results):
        if step.is_control_flow:
            with suppress(CannotFollowError):
                follow(scope, step, values, partial(visit, Counter()))
        elif (trial := try_piece(stepper, piece, values, step)).fault:
            raise _NeedsSearchError
        else:
            errors[step] = max(trial.error, errors.get(step, 0))
    return values

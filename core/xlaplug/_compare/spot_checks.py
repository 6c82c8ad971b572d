"""Tries a program's operations on generated values, for faults that its results do not show.

A small error in a gradient is lost when a weight is rounded, and one in bfloat16 is lost among
that type's own errors. Only an operation that rounds is likely to have such an error. The program's
own values would cost another compile, so they are computed only when there is a suspect.
"""

from collections.abc import Iterator
from contextlib import suppress

from xlaplug._compare import inputs
from xlaplug._compare.cutting import Scope
from xlaplug._compare.graph import Block, Step
from xlaplug._compare.operation_rule import rounds
from xlaplug._compare.stepping import Stepper
from xlaplug._compare.trials import try_piece
from xlaplug._compare.worker import FaultError


def spot_check(stepper: Stepper, scope: Scope) -> dict[Step, float] | None:
    """Return the error of each step that was tried, or None if one of them is a suspect."""
    errors: dict[Step, float] = {}
    by_text: dict[str, float] = {}
    for step in _rounding_steps(scope.graph.main):
        piece = stepper.alone(scope, step)
        text, types = piece.generic_text, [x.array for x in piece.parameters]
        with suppress(FaultError):
            if text not in by_text and piece.results and all(types):
                for arrays in inputs.generated(types, seed=0):
                    values = {
                        x: (array,) for x, array in zip(piece.parameters, arrays, strict=True)
                    }
                    trial = try_piece(stepper, piece, values, step)
                    if trial.fault:
                        return None
                    by_text[text] = max(trial.error, by_text.get(text, 0))
        if text in by_text:
            errors[step] = by_text[text]
    return errors


def _rounding_steps(block: Block) -> Iterator[Step]:
    for step in block.steps:
        if step.is_control_flow:
            for region in step.regions:
                yield from _rounding_steps(region)
        elif rounds(step) and not step.needs_devices:
            yield step

"""Runs one piece on both plugins, and gives the verdict."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from xlaplug._compare import rounding
from xlaplug._compare.control_flow import Values
from xlaplug._compare.cutting import Piece
from xlaplug._compare.graph import Step, Variable
from xlaplug._compare.group_rule import Comparison
from xlaplug._compare.operation_rule import Judged, Rule, rule_of
from xlaplug._compare.results import Fault, Value, Verdict
from xlaplug._compare.runnable import Runnable, differing_results
from xlaplug._compare.stepping import Stepper
from xlaplug._compare.worker import FaultError


class Trial(NamedTuple):
    """`wrong` has the results that are too far off."""

    piece: Piece
    runnable: Runnable
    inputs: Values
    expected: Values
    error: float
    fault: Fault | None
    wrong: Sequence[Variable] = ()


def try_piece(
    stepper: Stepper,
    piece: Piece,
    values: Mapping[Variable, Value],
    step: Step | None = None,
    *,
    is_final: bool = True,
    with_own_steps: bool = False,
    is_stepped: bool = False,
) -> Trial:
    """`step` is the piece's one operation, if it has one. Raises FaultError for the reference.

    With `is_stepped`, the reference runs the steps one at a time, which saves it a compile.
    The other arguments are those of `Comparison.confirm`.
    """
    pair, given = stepper.pair, {x: values[x] for x in piece.parameters}
    runnable, inputs = pair.runnable(piece), list(given.values())
    pair.begin_compile(runnable)
    stepped = (
        stepper.values_of(piece.scope, piece.steps, given, piece.results) if is_stepped else {}
    )
    is_stepped = is_stepped and len(stepped) == len(piece.results)
    expected = list(stepped.values()) if is_stepped else pair.on_reference(runnable, inputs)

    def trial(verdict: Verdict, wrong: Sequence[Variable] = ()) -> Trial:
        named = dict(zip(piece.results, expected, strict=True))
        return Trial(piece, runnable, given, named, *verdict, wrong)

    def judge(found: Sequence[Value]) -> Trial:
        if wrong_type := rounding.wrong_type(found, expected):
            return trial(Verdict(np.inf, wrong_type))
        if not differing_results(found, expected):
            return trial(Verdict(0.0))
        if step and rule_of(step) is not Rule.OTHER:
            return trial(Judged(pair, step, piece, inputs, expected).verdict(found))
        comparison = Comparison(pair, runnable, inputs, expected, found)
        if not is_stepped:
            comparison.screen()
        verdict = comparison.confirm(
            stepper, piece, given, piece.results, is_final=is_final, with_own_steps=with_own_steps
        )
        return trial(verdict, [piece.results[index] for index in comparison.wrong])

    try:
        outcomes = pair.distinct_on_plugin(runnable, inputs)
    except FaultError as failure:
        return trial(Verdict(np.inf, failure.fault))
    result = max(map(judge, outcomes), key=lambda x: x.error)
    if result.fault:
        # Some hardware takes a subnormal input for zero, and other hardware does not.
        normal = {x: rounding.flushed(value) for x, value in given.items()}
        if any(normal[x] is not given[x] for x in given):
            again = try_piece(
                stepper, piece, normal, step, is_final=is_final, with_own_steps=with_own_steps
            )
            return again if again.fault else trial(Verdict(again.error))
    return result

"""Decides whether one operation's result is right, element by element."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import Enum, auto

import numpy as np

from xlaplug._compare import rounding
from xlaplug._compare.cutting import Piece
from xlaplug._compare.graph import Step
from xlaplug._compare.pair import Pair
from xlaplug._compare.results import Array, Fault, Value, Verdict
from xlaplug._compare.rounding import SINGLE_EPSILON, distance, epsilon, ratio, size_of
from xlaplug._compare.runnable import differing_results
from xlaplug._compare.worker import FaultError

# The epsilons by which honest results may differ. Narrow types are computed wide and then rounded.
_WIDE_UNITS, _NARROW_UNITS = 8, 2
_NOISE_FACTOR, _NOISE_TRIALS = 4, 3
# A sum may have lost this many terms to underflow.
_FLUSHED_TERMS = 1024
_LONG_SUM = 4096
# In theory a very long sum may lose every digit, and a bound that allowed it would find nothing.
_LARGEST_DRIFT = 1e-3
# Near their zeros these subtract larger terms. Against SciPy, XLA's are off by 35 epsilons of 1.
_CANCELLING, _CANCELLING_UNITS = ("chlo.digamma", "chlo.lgamma"), 40
_STANDARD_ERRORS = 7
_BYTES_THAT_NEVER_RECUR = 4


def _names(text: str) -> frozenset[str]:
    return frozenset(f"stablehlo.{name}" for name in text.split())


# These move or choose values, or IEEE 754 leaves them one right answer.
_EXACT = _names(
    "abs add after_all all_gather all_to_all bitcast_convert broadcast broadcast_in_dim ceil clamp "
    "collective_broadcast collective_permute compare complex concatenate constant convert "
    "dynamic_broadcast_in_dim dynamic_gather dynamic_iota dynamic_pad dynamic_reshape "
    "dynamic_slice dynamic_update_slice floor gather get_dimension_size get_tuple_element imag "
    "iota is_finite maximum minimum multiply negate optimization_barrier pad real "
    "real_dynamic_slice reduce_precision reshape reverse round_nearest_afz round_nearest_even "
    "select sign slice sort subtract transpose tuple"
)
_ARITHMETIC = _names("add multiply subtract")
_FUNCTIONS = _names(
    "atan2 cbrt cosine divide exponential exponential_minus_one log log_plus_one power remainder "
    "rsqrt sine sqrt tan tanh"
)
_PRODUCTS = _names("convolution dot dot_general dynamic_conv einsum")
_REDUCTIONS = _names("all_reduce reduce reduce_scatter reduce_window scatter select_and_scatter")
_NARROW_TYPE = re.compile(r"(?<=[x<])(?:bf16|f16|f32)(?=>)")


class Rule(Enum):
    EXACT = auto()
    # An elementwise function that hardware approximates, and one that is made of several of them.
    FUNCTION = auto()
    FORMULA = auto()
    SUM = auto()
    # StableHLO leaves its values to the plugin.
    RANDOM = auto()
    # It is judged as a group of operations is.
    OTHER = auto()


def rule_of(step: Step) -> Rule:
    if step.is_random:
        return Rule.RANDOM
    if step.is_control_flow:
        return Rule.OTHER
    types = [x.array for inner in step.nested() for x in (*inner.operands, *inner.results)]
    if (
        step.is_marker
        or step.name == "func.return"
        or not any(x and epsilon(x.dtype_name) for x in types)
    ):
        return Rule.EXACT
    is_complex = any(x and "complex" in x.dtype_name for x in types)
    if is_complex and step.name in _FUNCTIONS | _names("abs multiply sign"):
        return Rule.FORMULA
    if step.name in _EXACT:
        return Rule.EXACT
    if step.name in _FUNCTIONS:
        return Rule.FUNCTION
    if step.name in _PRODUCTS:
        return Rule.SUM
    if step.name in _REDUCTIONS:
        inside = [x for x in step.nested() if x is not step]
        rounds = {x.name for x in inside if x.name in _ARITHMETIC and epsilon(x.dtype)}
        rounds |= {x.name for x in inside if rule_of(x) is not Rule.EXACT}
        if rounds <= {"stablehlo.add"}:
            return Rule.SUM if rounds else Rule.EXACT
    is_formula = step.name in _names("fma logistic") or step.operation.startswith("chlo.")
    is_elementwise = len({x and x.shape for x in types}) == 1 and len(step.results) == 1
    return Rule.FORMULA if is_formula and is_elementwise else Rule.OTHER


def rounds(step: Step) -> bool:
    """Whether an honest compiler may give another value for it in the middle of a program."""
    is_narrow = epsilon(step.dtype) > SINGLE_EPSILON
    # A product may be fused with a sum, and narrow values may be kept wide.
    may_be_fused = step.name == "stablehlo.multiply" or (
        is_narrow and step.name in _ARITHMETIC | {"stablehlo.convert"}
    )
    return may_be_fused or rule_of(step) is not Rule.EXACT


class Judged:
    """One run of one operation on both plugins."""

    def __init__(
        self,
        pair: Pair,
        step: Step,
        piece: Piece,
        inputs: Sequence[Value],
        expected: Sequence[Value],
    ) -> None:
        self._pair, self._step, self._piece = pair, step, piece
        self._inputs, self._expected = inputs, expected
        self._rule = rule_of(step)

    def verdict(self, found: Sequence[Value]) -> Verdict:
        if self._rule is Rule.RANDOM:
            if fault := self._fault_of_state(found):
                return Verdict(np.inf, fault)
            return _judge_random(found[-1], self._expected[-1])
        worst = Verdict(0.0)
        for index in range(len(found)):
            for errors in self._errors(index, found[index]):
                if errors.max(initial=0) <= 1:
                    break
            if (error := float(errors.max(initial=0))) > worst.error:
                fault = rounding.wrong_value(found, self._expected, index, errors)
                worst = Verdict(error, fault if error > 1 else None)
        return worst

    def _fault_of_state(self, found: Sequence[Value]) -> Fault | None:
        """Any algorithm draws other bits from another state, such as the one that it returns."""
        if self._step.name == "stablehlo.rng" or found[-1][0].nbytes < _BYTES_THAT_NEVER_RECUR:
            return None
        inverted = tuple(~x for x in self._inputs[0])
        for state, name in ((inverted, "another state"), (found[0], "the state that it returns")):
            try:
                again = self._pair.on_plugin(self._pair.runnable(self._piece), [state])
            except FaultError as failure:
                return failure.fault
            if not differing_results(again[-1:], found[-1:]):
                return Fault("wrong", f"It draws the same random bits again from {name}.")
        return None

    def _errors(self, index: int, found: Value) -> Iterator[Array]:
        """Yield the errors under ever more costly and more lenient bounds."""
        expected = self._expected[index]
        if self._pair.tolerance.is_given:
            yield self._pair.tolerance.errors(found, expected)
            return
        apart, gap = distance(found, expected), epsilon(expected[0].dtype.name)
        if self._rule is Rule.EXACT or not gap:
            yield ratio(apart, 0.0)
            return
        units = _NARROW_UNITS if gap > SINGLE_EPSILON else _WIDE_UNITS
        smallest = float(rounding.finfo(expected[0].dtype).smallest_subnormal)
        allowed = units * (gap * size_of(expected) + smallest)
        allowed += _FLUSHED_TERMS * rounding.smallest_normal(expected[0].dtype)
        if self._step.operation in _CANCELLING:
            allowed += _CANCELLING_UNITS * min(gap, SINGLE_EPSILON)
        with suppress(FaultError):
            if self._rule is Rule.SUM:
                allowed = allowed + self._error_of_a_sum(index, gap, units)
            elif self._rule is Rule.FORMULA or gap <= SINGLE_EPSILON:
                yield ratio(apart, allowed)
                allowed = allowed + self._effect_of_rounded_inputs(index)
        yield ratio(apart, allowed)
        with suppress(FaultError):
            # The reference may be the one that is less accurate.
            exact = self._in_double_precision(index)
            yield ratio(np.minimum(apart, distance(found, exact)), allowed)

    def _error_of_a_sum(self, index: int, gap: float, units: int) -> Array:
        """Its terms can cancel, so its error follows their sizes and not the result's."""
        absolute = [
            tuple(np.asarray(abs(x)).astype(x.dtype) for x in value)
            if epsilon(value[0].dtype.name)
            else value
            for value in self._inputs
        ]
        if self._step.name == "stablehlo.select_and_scatter":
            # Its first operand only chooses the places.
            absolute[0] = self._inputs[0]
        total = self._pair.on_reference(self._pair.runnable(self._piece), absolute)[index]
        if self._step.name in _PRODUCTS:
            # A product accumulates in single precision at least, unless it asks for less.
            asks_for_less = re.search("f16|tf32|f8", self._step.attributes.get("algorithm", ""))
            gap, units = (2.0**-7, 1) if asks_for_less else (min(gap, SINGLE_EPSILON), _WIDE_UNITS)
        allowed = units * gap * size_of(total)
        if gap > SINGLE_EPSILON:
            return allowed
        result = size_of(self._expected[index])
        coherence = np.minimum(ratio(result, size_of(total)), 1)
        drift: Array = result * np.minimum(gap * self._growth(index, coherence), _LARGEST_DRIFT)
        return allowed + drift

    def _growth(self, index: int, coherence: Array) -> Array:
        """Return the epsilons of its result by which a sum from left to right may be off.

        `coherence` is 1 where the terms have one sign, and near 0 where they cancel.
        """
        is_float = [bool(epsilon(x[0].dtype.name)) for x in self._inputs]
        pairs = list(zip(self._inputs, is_float, strict=True))
        ones = [(np.ones_like(x[0]),) if is_term else x for x, is_term in pairs]
        terms = size_of(self._pair.on_reference(self._pair.runnable(self._piece), ones)[index])
        # Rounding errors cancel, unless terms repeat or have become small beside the sum.
        repeat = all(np.unique(x[0].flat[:256]).size <= 16 for x, is_term in pairs if is_term)
        growth: Array = np.sqrt(terms) + (repeat | (terms > _LONG_SUM)) * coherence * terms / 2
        return growth

    def _effect_of_rounded_inputs(self, index: int) -> Array:
        runnable, largest = self._pair.runnable(self._piece), np.zeros(())
        for seed in range(_NOISE_TRIALS):
            inputs = [rounding.moved(x, seed, is_input=True) for x in self._inputs]
            result = self._pair.on_reference(runnable, inputs)[index]
            largest = np.maximum(largest, distance(result, self._expected[index]))
        return _NOISE_FACTOR * largest

    def _in_double_precision(self, index: int) -> Value:
        plain = Piece(self._piece.scope, [self._step], self._piece.results)
        known = dict(zip(self._piece.parameters, self._inputs, strict=True))
        for constant in (x.results[0] for x in self._piece.steps if x.name == "stablehlo.constant"):
            piece = Piece(plain.scope, [constant.producer] if constant.producer else [], [constant])
            (known[constant],) = self._pair.on_reference(self._pair.runnable(piece), [])
        inputs = [
            tuple(rounding.as_numbers((x,))[0, ...] for x in value)
            if epsilon(value[0].dtype.name)
            else value
            for value in (known[x] for x in plain.parameters)
        ]
        runnable = self._pair.runnable(plain, _NARROW_TYPE.sub("f64", plain.generic_text))
        dtype = self._expected[index][0].dtype
        return tuple(x.astype(dtype) for x in self._pair.on_reference(runnable, inputs)[index])


def _judge_random(found: Value, expected: Value) -> Verdict:
    """Compare how often each bit is set, or for floats the first two moments."""

    def features(value: Value) -> Array:
        flat = np.concatenate([x.ravel() for x in value])
        if epsilon(flat.dtype.name):
            return np.stack([flat.astype(float), flat.astype(float) ** 2], 1)
        return np.unpackbits(flat.view(np.uint8).reshape(-1, flat.itemsize), axis=1).astype(float)

    if expected[0].size < 32:
        return Verdict(0.0)
    first, second = features(found), features(expected)
    spread = np.sqrt(first.var(0) / len(first) + second.var(0) / len(second))
    errors = ratio(np.abs(first.mean(0) - second.mean(0)), _STANDARD_ERRORS * spread)
    error = math.inf if np.isnan(errors).any() else float(errors.max())
    fault = Fault("wrong", "Its random numbers have another distribution than the reference's.")
    return Verdict(error, fault if error > 1 else None)

"""Decides whether the results of several operations differ by more than rounding explains."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from xlaplug._compare import rounding
from xlaplug._compare.control_flow import CannotFollowError
from xlaplug._compare.cutting import Piece
from xlaplug._compare.graph import Variable
from xlaplug._compare.pair import Pair
from xlaplug._compare.results import Array, Value, Verdict
from xlaplug._compare.rounding import SINGLE_EPSILON, distance, ratio, root_mean_square, size_of
from xlaplug._compare.runnable import Runnable, differing_results
from xlaplug._compare.stepping import Stepper, narrowest_gap
from xlaplug._compare.worker import FaultError

# How many times the noise an error may be. A move of one unit is over three times a rounding
# error, and narrow types have no other error, because their functions are computed wide.
_WIDE_FACTOR, _NARROW_FACTOR = 8, 2
_SMALL_TRIALS, _LARGE_TRIALS = 3, 9
_LARGE_MARGIN = 1.25
# Each element's own noise is known only roughly, so some may exceed it, and one must do so by far.
_SHARE_OF_ELEMENTS, _FAR_OFF = 0.9, 1000
# The plugin's own steps explain a difference if they give most of it.
_UNEXPLAINED_SHARE = 0.25


def _factor(gap: float) -> int:
    return _NARROW_FACTOR if gap > SINGLE_EPSILON else _WIDE_FACTOR


def _norms(sizes: Array) -> Array:
    """The mean shows a small error everywhere, and the maximum a large one in a few elements."""
    return np.array([root_mean_square(sizes), sizes.max(initial=0)])


class _Bound:
    """How far one result may be from the reference's. It grows with the noise that is seen."""

    def __init__(self, expected: Value) -> None:
        gap = rounding.epsilon(expected[0].dtype.name)
        self._floor = _factor(gap) * gap / 2 * _norms(size_of(expected))
        self._noise = np.zeros(2)
        self._is_zero = size_of(expected) == 0
        self._floor_of_each = _factor(gap) * gap / 2 * size_of(expected)
        self._noise_of_each: Array = np.zeros(())
        # These elements are finite or not, as rounding has it.
        self._unstable: Array = np.zeros((), bool)

    def allow(self, apart: Array, factor: float) -> None:
        self._unstable = self._unstable | np.isinf(apart)
        self._noise = np.maximum(self._noise, factor * _norms(self.where_stable(apart)))
        self._noise_of_each = np.maximum(self._noise_of_each, factor * apart)

    def where_stable(self, apart: Array) -> Array:
        return np.where(self._unstable, 0, apart)

    def error(self, apart: Array, *, is_wary: bool = False) -> float:
        """With `is_wary`, one element that is far off counts, though a jump may be its cause."""
        apart, allowed = self.where_stable(apart), self._floor + self._noise
        errors = [*ratio(_norms(apart), allowed)]
        if apart.size:
            # Large elements, such as those of a mask, must not hide errors in small ones. A zero
            # has no size of its own to judge by.
            each = ratio(apart, self._of_each(allowed[1]))
            errors.append(np.quantile(each, _SHARE_OF_ELEMENTS, method="higher"))
            errors += [each.max() / _FAR_OFF] * is_wary
        return float(max(errors))

    def worst(self, apart: Array) -> Array:
        """Return for each element a number that is largest where the fault shows best."""
        apart = self.where_stable(apart)
        return apart / (self._of_each(self._floor[1] + self._noise[1]) + np.finfo(float).tiny)

    def _of_each(self, for_zeros: float) -> Array:
        return np.where(self._is_zero, for_zeros, self._floor_of_each + self._noise_of_each)


class Comparison:
    """One run of a program or a piece on both plugins."""

    def __init__(
        self,
        pair: Pair,
        runnable: Runnable,
        inputs: Sequence[Value],
        expected: Sequence[Value],
        found: Sequence[Value],
    ) -> None:
        self._pair, self._runnable, self._inputs = pair, runnable, inputs
        self._expected, self._found = expected, found
        self._wrong_type = rounding.wrong_type(found, expected)
        differing = [] if self._wrong_type else differing_results(found, expected)
        self.is_identical = not differing and not self._wrong_type
        self._bounds = {index: _Bound(expected[index]) for index in differing}
        self._truths: list[Sequence[Value]] = [expected]
        # The error of each result that is too far off so far.
        self.wrong = dict.fromkeys(differing, np.inf)
        self._largest_accepted = 0.0
        self._is_wary = True

    def screen(self) -> Verdict:
        """Judge with the noise of the inputs alone. That is quick, and may suspect too much."""
        self._update()
        with suppress(FaultError):
            for seed in range(_SMALL_TRIALS):
                if not self.wrong or self._pair.tolerance.is_given:
                    break
                inputs = [rounding.moved(x, seed, is_input=True) for x in self._inputs]
                results = self._pair.on_reference(self._runnable, inputs)
                gaps = [x[0].dtype.name for x in (*self._inputs, *results)]
                factor = _factor(max(map(rounding.epsilon, gaps)))
                for index in self.wrong:
                    apart = distance(results[index], self._expected[index])
                    self._bounds[index].allow(apart, factor)
                self._update()
        return self._verdict()

    def confirm(
        self,
        stepper: Stepper,
        piece: Piece,
        given: Mapping[Variable, Value],
        results: Sequence[Variable],
        *,
        is_final: bool = True,
        with_own_steps: bool = True,
        is_wary: bool = False,
    ) -> Verdict:
        """After `screen`, allow for the rounding inside. `results` name the compared values.

        Without `is_final` it is quicker, and may take a rare jump at a tie for a fault.
        Give `with_own_steps` only if each step is known to be right alone.
        """
        self._is_wary = is_wary
        self._update()
        if self.wrong and not self._pair.tolerance.is_given:
            with suppress(FaultError, CannotFollowError):
                for _ in self._allow_for_steps(stepper, piece, given, results, is_final):
                    self._update()
                    if not self.wrong:
                        break
                if self.wrong and with_own_steps:
                    self._allow_for_own_steps(stepper.on_plugin(piece, given), results)
        return self._verdict()

    def _allow_for_steps(
        self,
        stepper: Stepper,
        piece: Piece,
        given: Mapping[Variable, Value],
        results: Sequence[Variable],
        is_final: bool,
    ) -> Iterator[None]:
        # The reference's compiler may have rewritten what the plugin computes as it is written.
        stepped = stepper.values_of(piece.scope, piece.steps, given, results)
        if any(x not in stepped for x in results):
            return
        self._truths[1:] = [[stepped[x] for x in results]]
        yield
        gaps = _narrowest_gaps(piece)
        for seed in range(_SMALL_TRIALS + (_LARGE_TRIALS if is_final else 1)):
            # A comparison near a tie jumps, and only large moves are sure to show that.
            is_large = seed >= _SMALL_TRIALS
            noisy = stepper.with_rounding(piece, given, seed, _factor if is_large else lambda _: 1)
            for index, result in ((index, results[index]) for index in self.wrong):
                factor = _LARGE_MARGIN if is_large else _factor(gaps.get(result, 0))
                self._bounds[index].allow(distance(noisy[result], stepped[result]), factor)
            yield
            # More trials will hardly explain so much. An infinite error may be one jump.
            if not is_final and any(_FAR_OFF < x < np.inf for x in self.wrong.values()):
                return

    def _allow_for_own_steps(
        self, own: Mapping[Variable, Value], results: Sequence[Variable]
    ) -> None:
        """Errors that are each allowed can add up, as when a loop repeats one of them."""
        for index, error in list(self.wrong.items()):
            if results[index] in own:
                left = self._bounds[index].error(distance(self._found[index], own[results[index]]))
                if left <= 1 or left < _UNEXPLAINED_SHARE * error < np.inf:
                    del self.wrong[index]

    def _update(self) -> None:
        for index in list(self.wrong):
            found, tolerance = self._found[index], self._pair.tolerance
            if tolerance.is_given:
                error = float(tolerance.errors(found, self._expected[index]).max(initial=0))
            else:
                bound = self._bounds[index]
                distances = (distance(found, x[index]) for x in self._truths)
                error = min(bound.error(x, is_wary=self._is_wary) for x in distances)
            self.wrong[index] = error
            if error <= 1:
                self._largest_accepted = max(self._largest_accepted, self.wrong.pop(index))

    def _verdict(self) -> Verdict:
        if self._wrong_type:
            return Verdict(np.inf, self._wrong_type)
        if not self.wrong:
            return Verdict(self._largest_accepted)
        index = max(self.wrong, key=self.wrong.__getitem__)
        apart = self._bounds[index].worst(distance(self._found[index], self._expected[index]))
        fault = rounding.wrong_value(self._found, self._expected, index, apart)
        return Verdict(self.wrong[index], fault)


def _narrowest_gaps(piece: Piece) -> dict[Variable, float]:
    """Return for each value the epsilon of the narrowest type that it was computed from."""
    gaps = {x: rounding.epsilon(x.array.dtype_name) for x in piece.parameters if x.array}
    for step in piece.steps:
        gap = max([narrowest_gap(step), *(gaps.get(x, 0) for x in step.inputs)])
        gaps |= dict.fromkeys(step.results, gap)
    return gaps

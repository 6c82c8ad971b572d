"""The tolerances with which a user replaces the built-in rules."""

import math
from dataclasses import dataclass
from numbers import Real

import numpy as np

from xlaplug._base.text import short_repr
from xlaplug._compare import rounding
from xlaplug._compare.results import Array, Value
from xlaplug.errors import InvalidArgumentError


@dataclass(frozen=True)
class Tolerance:
    """With neither given, rounding is told from a fault by how much rounding moves the results."""

    rtol: float | None = None
    atol: float | None = None

    def __post_init__(self) -> None:
        for name, value in (("rtol", self.rtol), ("atol", self.atol)):
            if value is not None and not (isinstance(value, Real) and 0 <= value < math.inf):
                raise InvalidArgumentError(
                    f"{name} is {short_repr(value)}.", hint="Give a finite number, 0 or above."
                )

    @property
    def is_given(self) -> bool:
        return self.rtol is not None or self.atol is not None

    def errors(self, found: Value, expected: Value) -> Array:
        """Return each element's error, as a multiple of what is allowed."""
        apart = rounding.distance(found, expected)
        if not rounding.epsilon(expected[0].dtype.name):
            return rounding.ratio(apart, 0.0)
        sizes, rtol = rounding.size_of(expected), self.rtol or 0.0
        # A relative tolerance alone would fail every element that happens to be near zero.
        typical = np.quantile(sizes[sizes > 0], 0.25) if sizes.any() else 0.0
        atol = rtol * typical if self.atol is None else self.atol
        return rounding.ratio(apart, atol + rtol * sizes)

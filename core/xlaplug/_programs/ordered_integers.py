"""Maps floats to integers of the same width and order, and back, in any form of program.

A minimum or maximum of them keeps a NaN. NCCL and XLA's CPU plugin ignore a NaN among floats.
"""

from typing import Protocol, TypeVar

_V = TypeVar("_V")


class Writer(Protocol[_V]):
    """Each result is an array of integers, with the shape of the operands. Names are HLO's."""

    bits: int

    def apply(self, opcode: str, *operands: _V) -> _V: ...

    def full(self, like: _V, number: int) -> _V: ...

    def where_nan(self, floats: _V, replacement: _V, otherwise: _V) -> _V: ...


def from_floats(out: Writer[_V], floats: _V, reducer: str) -> _V:
    """A NaN becomes the integer that wins the reduction. Both extremes map back to a NaN."""
    ordered = reverse_negatives(out, out.apply("bitcast-convert", floats))
    largest = out.apply("shift-right-logical", out.full(ordered, -1), out.full(ordered, 1))
    winner = largest if reducer == "maximum" else out.apply("not", largest)
    return out.where_nan(floats, winner, ordered)


def reverse_negatives(out: Writer[_V], bits: _V) -> _V:
    """A float's bits increase as a negative value decreases. This function is its own inverse."""
    sign = out.apply("shift-right-arithmetic", bits, out.full(bits, out.bits - 1))
    return out.apply("xor", bits, out.apply("shift-right-logical", sign, out.full(bits, 1)))

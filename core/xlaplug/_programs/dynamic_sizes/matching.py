"""Finds the dimensions of an instruction's operands that must have the same size.

XLA compares only their bounds. If the sizes differ, it drops elements or reads the padding.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, pairwise
from typing import NamedTuple

from xlaplug._programs.hlo_editing import DIMENSIONS, WINDOW, Value
from xlaplug._programs.protobuf import integers, number_in, submessage, submessages
from xlaplug.errors import UnimplementedError

# XLA broadcasts a dynamic size of 1 in these.
ELEMENTWISE = {
    *("add", "subtract", "multiply", "divide", "remainder", "power", "atan2", "complex"),
    *("maximum", "minimum", "clamp", "compare", "select", "and", "or", "xor", "map"),
    *("shift-left", "shift-right-arithmetic", "shift-right-logical"),
}
# Field numbers in XLA's hlo.proto and xla_data.proto, each named after its message and field.
_CONVOLUTION_NUMBERS, _DOT_NUMBERS, _SCATTER_NUMBERS, _FEATURE_GROUPS = 16, 30, 48, 50
_DOT_CONTRACTING, _DOT_BATCH = (1, 2), (3, 4)
_CONVOLUTION_KERNEL_FEATURE, _CONVOLUTION_INPUT_FEATURE = 3, 8
_SCATTER_WINDOW, _SCATTER_INDEX_VECTOR = 1, 4
_WINDOW_DIMENSIONS = 1
# These are the size, stride, two paddings and two dilations of a window that changes nothing.
_NO_WINDOW = {1: 1, 2: 1, 3: 0, 4: 0, 5: 1, 6: 1}


class Dimension(NamedTuple):
    """Its size is multiplied by `factor` before it is compared."""

    array: Value
    axis: int
    factor: int = 1

    @property
    def is_dynamic(self) -> bool:
        return self.axis in self.array.dynamic_dimensions


_Pairs = Iterator[tuple[Dimension, Dimension]]


def matching_dimensions(opcode: str, instruction: memoryview, operands: Sequence[Value]) -> _Pairs:
    if opcode in ELEMENTWISE:
        for dimensions in _by_dynamic_axis(operands):
            # A size of 1 matches any other, so it is not enough to compare neighbours.
            yield from combinations((x for x in dimensions if x.is_dynamic), 2)
    elif opcode in ("concatenate", "reduce"):
        joined = integers(instruction, DIMENSIONS) if opcode == "concatenate" else []
        for dimensions in _by_dynamic_axis(operands):
            yield from _dynamic_pairs(x for x in dimensions if x.axis not in joined)
    elif opcode == "reduce-window":
        for dimensions in _by_dynamic_axis(operands):
            if not dimensions[0].is_dynamic:
                _refuse_window_along(instruction, dimensions[0].axis)
            yield from _dynamic_pairs(dimensions)
    elif opcode == "sort":
        for dimensions in _by_dynamic_axis(operands):
            yield from _dynamic_pairs(dimensions)
        # With static keys, the padding of the other operands would be sorted into view.
        keys, *others = (Dimension(x, integers(instruction, DIMENSIONS)[0]) for x in operands)
        yield from ((keys, x) for x in others if x.is_dynamic and not keys.is_dynamic)
    elif opcode == "dot":
        numbers = submessage(instruction, _DOT_NUMBERS)
        for sides in (_DOT_CONTRACTING, _DOT_BATCH):
            for axes in zip(*(integers(numbers, side) for side in sides), strict=False):
                yield from _dynamic_pairs(map(Dimension, operands, axes))
    elif opcode == "convolution":
        numbers = submessage(instruction, _CONVOLUTION_NUMBERS)
        groups = number_in(instruction, _FEATURE_GROUPS) or 1
        features = Dimension(operands[0], number_in(numbers, _CONVOLUTION_INPUT_FEATURE))
        kernel = Dimension(operands[1], number_in(numbers, _CONVOLUTION_KERNEL_FEATURE), groups)
        yield from _dynamic_pairs([features, kernel])
    elif opcode == "scatter":
        yield from _scatter_pairs(submessage(instruction, _SCATTER_NUMBERS), operands)


def _by_dynamic_axis(operands: Sequence[Value]) -> Iterator[list[Dimension]]:
    """For each axis that is dynamic in some operand, yield that dimension of all of them."""
    for axis in sorted({n for x in operands for n in x.dynamic_dimensions}):
        yield [Dimension(x, axis) for x in operands]


def _dynamic_pairs(dimensions: Iterable[Dimension]) -> _Pairs:
    """A static operand is left out, because XLA defines the result for any size beside it."""
    return pairwise(x for x in dimensions if x.is_dynamic)


def _refuse_window_along(instruction: memoryview, axis: int) -> None:
    window = submessages(submessage(instruction, WINDOW), _WINDOW_DIMENSIONS)[axis]
    if any(number_in(window, number) != value for number, value in _NO_WINDOW.items()):
        raise UnimplementedError(
            "XLA would crash on a reduce-window with a dynamic operand after a static one.",
            hint="Give all of its operands the dynamic size.",
        )


def _scatter_pairs(numbers: memoryview, operands: Sequence[Value]) -> _Pairs:
    indices, *all_updates = operands[len(operands) // 2 :]
    vector, window = number_in(numbers, _SCATTER_INDEX_VECTOR), integers(numbers, _SCATTER_WINDOW)
    places = [Dimension(indices, n) for n in range(len(indices.bounds)) if n != vector]
    for updates in all_updates:
        rows = (Dimension(updates, n) for n in range(len(updates.bounds)) if n not in window)
        yield from (pair for pair in zip(places, rows, strict=False) if pair[1].is_dynamic)

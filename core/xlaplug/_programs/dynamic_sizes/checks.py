"""The checks of single instructions. csrc/pjrt/dynamic_sizes.cc reads the report that they make."""

from collections.abc import Iterator, Sequence
from enum import IntEnum

from xlaplug._programs.dynamic_sizes.matching import ELEMENTWISE, Dimension, matching_dimensions
from xlaplug._programs.hlo_editing import (
    CALLED_IDS,
    DIMENSIONS,
    WINDOW,
    Builder,
    Value,
    array_shape,
    tuple_shape,
)
from xlaplug._programs.protobuf import field, integers, submessage

# A report has the first fault, and the two numbers that its message shows.
REPORT_SHAPE = tuple_shape(*[array_shape()] * 3)
# XLA does not cut the size of a slice at its end, and lets these sizes fall below zero.
_CUTTING = {"slice", "reduce-window", "convolution"}


class _Fault(IntEnum):
    NONE, BOUND, RESHAPE, MISMATCH = range(4)


class Checker(Builder):
    def __init__(self, ids: Iterator[int]) -> None:
        super().__init__(ids)
        self.report: list[Value] = []

    def checked_size(self, size: Value, bound: int) -> Value:
        """Return the size, clamped so that the program stays inside its arrays."""
        clamped = self._clamp(size, bound)
        self._fail_if(self.compare(size, "NE", clamped), _Fault.BOUND, size, self.constant(bound))
        return clamped

    def checked_result(
        self, opcode: str, instruction: memoryview, operands: Sequence[Value], result: Value
    ) -> Value:
        for pair in matching_dimensions(opcode, instruction, operands):
            left, right = map(self._size_of, pair)
            self._check_equal(left, right, may_broadcast=opcode in ELEMENTWISE)
        if opcode == "pad" or opcode in _CUTTING:
            clamp = self.checked_size if opcode == "pad" else self._clamp
            for dimension in result.dynamic_dimensions:
                size = clamp(self.size(result, dimension), result.bounds[dimension])
                which = field(DIMENSIONS, dimension)
                result = self.add("set-dimension-size", result.shape, [result, size], which)
        elif opcode == "dynamic-reshape" or (
            opcode == "reshape" and operands[0].dynamic_dimensions
        ):
            before, after = self.count(operands[0]), self.count(result)
            # A dynamic reshape may take only the start of a padded array.
            is_wrong = self.compare(before, "NE" if opcode == "reshape" else "LT", after)
            self._fail_if(is_wrong, _Fault.RESHAPE, before, after)
        elif opcode == "select-and-scatter":
            self._check_source(instruction, operands[0], operands[1], operands[2])
        return result

    def merge(self, report: Value) -> None:
        self._keep_first(self.unpack(report))

    def packed_report(self) -> Value:
        return self.pack(*self.report or [self.constant(_Fault.NONE)] * 3)

    def _clamp(self, size: Value, bound: int) -> Value:
        return self.add("clamp", array_shape(), [self.constant(0), size, self.constant(bound)])

    def _check_source(self, instruction: memoryview, x: Value, source: Value, start: Value) -> None:
        """The source needs a value for each window. An unused pooling makes XLA count them."""
        axes = sorted({*x.dynamic_dimensions} & {*source.dynamic_dimensions})
        if not axes:
            return
        rest = field(WINDOW, bytes(submessage(instruction, WINDOW)))
        rest += field(CALLED_IDS, integers(instruction, CALLED_IDS)[1])
        pooled = self.add("reduce-window", source.shape, [x, start], rest)
        for axis in axes:
            windows = self._clamp(self.size(pooled, axis), source.bounds[axis])
            self._check_equal(windows, self.size(source, axis), may_broadcast=False)

    def _size_of(self, dimension: Dimension) -> Value:
        factors = [self.size(dimension.array, dimension.axis), self.constant(dimension.factor)]
        return self.add("multiply", array_shape(), factors)

    def _check_equal(self, left: Value, right: Value, *, may_broadcast: bool) -> None:
        is_wrong = self.compare(left, "NE", right)
        for size in (left, right) if may_broadcast else ():
            is_not_one = self.compare(size, "NE", self.constant(1))
            is_wrong = self.add("and", is_wrong.shape, [is_wrong, is_not_one])
        self._fail_if(is_wrong, _Fault.MISMATCH, left, right)

    def _fail_if(self, is_wrong: Value, fault: _Fault, *numbers: Value) -> None:
        kinds = [self.constant(fault), self.constant(_Fault.NONE)]
        self._keep_first([self.add("select", array_shape(), [is_wrong, *kinds]), *numbers])

    def _keep_first(self, later: list[Value]) -> None:
        if self.report:
            has_failed = self.compare(self.report[0], "NE", self.constant(_Fault.NONE))
            pairs = zip(self.report, later, strict=True)
            later = [self.add("select", array_shape(), [has_failed, *pair]) for pair in pairs]
        self.report = later

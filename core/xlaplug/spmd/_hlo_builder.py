"""Writes an HLO module as text, one instruction at a time."""

from collections.abc import Iterable

from xlaplug._programs.array_type import hlo_name
from xlaplug.spmd._split import Shape


class HloBuilder:
    """Arrays are row-major, and of type `dtype_name` by default. The last one is the result."""

    def __init__(self, dtype_name: str) -> None:
        self.dtype_name = dtype_name
        self.shapes: dict[str, Shape] = {}
        self._lines: list[str] = []

    def add(self, shape: Shape, instruction: str, tuple_size: int = 0, dtype_name: str = "") -> str:
        name = f"v{len(self._lines)}"
        layout = braces(reversed(range(len(shape)))) if shape else ""
        array = f"{hlo_name(dtype_name or self.dtype_name)}[{commas(shape)}]{layout}"
        declared = f"({commas([array] * tuple_size)})" if tuple_size else array
        self._lines.append(f"{name} = {declared} {instruction}")
        self.shapes[name] = shape
        return name

    def convert(self, x: str, dtype_name: str, opcode: str = "convert") -> str:
        """Convert `x`, and make its new type the default."""
        self.dtype_name = dtype_name
        return self.add(self.shapes[x], f"{opcode}({x})")

    def full(self, shape: Shape, value: object) -> str:
        scalar = self.add((), f"constant({value})")
        return self.add(shape, f"broadcast({scalar}), dimensions={{}}")

    def transpose(self, x: str, order: list[int]) -> str:
        shape = tuple(self.shapes[x][d] for d in order)
        return self.add(shape, f"transpose({x}), dimensions={braces(order)}")

    def split(self, x: str, dimension: int, count: int) -> list[str]:
        piece = tuple(n // count if d == dimension else n for d, n in enumerate(self.shapes[x]))
        pieces = []
        for i in range(count):
            starts = (i * size if d == dimension else 0 for d, size in enumerate(piece))
            bounds = (f"[{a}:{a + size}]" for a, size in zip(starts, piece, strict=True))
            pieces.append(self.add(piece, f"slice({x}), slice={braces(bounds)}"))
        return pieces

    def text(self, name: str, reducer: str | None, reduced_dtype_name: str) -> str:
        """Return the module. `reducer` is the opcode that `to_apply=reducer` refers to."""
        scalar = f"{hlo_name(reduced_dtype_name)}[]"
        operands = f"a = {scalar} parameter(0) b = {scalar} parameter(1)"
        helper = f"reducer {{ {operands} ROOT c = {scalar} {reducer}(a, b) }}" if reducer else ""
        return "\n".join([f"HloModule {name}", helper, "ENTRY main {", *self._lines, "}"])


def commas(items: Iterable[object]) -> str:
    return ",".join(map(str, items))


def braces(items: Iterable[object]) -> str:
    return "{" + commas(items) + "}"

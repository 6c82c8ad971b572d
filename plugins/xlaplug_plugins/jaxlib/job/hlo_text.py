"""Reads and writes single instructions of HLO text, as XLA prints it."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from xlaplug import errors

_ARRAY = re.compile(r"(\w+)\[([\d,]*)\](?:\{([\d,]*)[^}]*\})?")
_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|[\[\]{}()]|, (?=[\w-]+=)')


class Array(NamedTuple):
    """A value and its type. The layout lists the dimensions from the innermost outwards."""

    name: str
    element: str
    dims: tuple[int, ...]
    layout: tuple[int, ...]

    @classmethod
    def parse(cls, name: str, text: str) -> "Array":
        if not (found := _ARRAY.fullmatch(text)):
            raise _unreadable(f"the type {text}")
        return cls(name, found[1], _numbers(found[2]), _numbers(found[3] or ""))

    @property
    def size(self) -> int:
        return math.prod(self.dims)

    @property
    def type(self) -> str:
        layout = f"{{{_commas(self.layout)}}}" if self.dims else ""
        return f"{self.element}[{_commas(self.dims)}]{layout}"

    def flat(self, size: int) -> "Array":
        return self._replace(dims=(size,), layout=(0,))

    def fixed_layout(self, outermost: int | None) -> tuple[int, ...]:
        """Return row-major order, except that XLA needs a gathered dimension outermost."""
        return tuple(sorted(range(len(self.dims)), key=lambda d: (d == outermost, -d)))


class Instruction:
    """An instruction whose operands and results are arrays."""

    DEFINITION = re.compile(r"  (?P<root>ROOT )?%(?P<name>\S+) = (?P<type>\(.*?\)(?= [a-z])|\S+)")

    def __init__(self, line: str) -> None:
        defined = self.DEFINITION.match(line)
        assert defined
        self.head, self.is_tuple = defined[0], defined["type"].startswith("(")
        types = re.sub(r"/\*.*?\*/", "", defined["type"]).strip("()").split(", ")
        self.results = [Array.parse("", x) for x in types]
        call, *attributes = _split_attributes(line[defined.end() :].strip())
        self.opcode = call.partition("(")[0]
        self.operands: list[str] = re.findall(r"%([^\s,)]+)", call)
        self.attributes = dict(x.split("=", 1) for x in attributes)
        self.dimension = next(iter(_numbers(self.attributes.get("dimensions", ""))), None)

    def select(self, names: Iterable[str]) -> str:
        return ", ".join(f"{x}={self.attributes[x]}" for x in names if x in self.attributes)


def _split_attributes(text: str) -> Iterator[str]:
    start = depth = 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        # A mesh's device_ids are a part of its replica_groups.
        if token[0] == ", " and not depth and not text.startswith("device_ids=", token.end()):
            yield text[start : token.start()]
            start = token.end()
    yield text[start:]


def group_size(groups: str, device_count: int) -> int:
    """Read a list of groups, an iota such as `[2,4]<=[8]`, or a mesh with the groups' axes."""
    if groups == "{}":
        return device_count
    if listed := re.match(r"\{\{([\d,]+)\}", groups):
        return len(_numbers(listed[1]))
    if iota := re.match(r"\[\d+,(\d+)\]<=", groups):
        return int(iota[1])
    if mesh := re.fullmatch(r"mesh\[(.*?)\].* \{(.*)\}", groups):
        sizes = dict(re.findall(r"'(.*?)'=(\d+)", mesh[1]))
        axes = re.findall(r"'(.*?)'(?::\(\d+\)(\d+))?", mesh[2])
        return math.prod(int(part or sizes[name]) for name, part in axes)
    raise _unreadable(f"the replica groups {groups}")


class Writer:
    """Writes instructions, whose names `numbers` makes unique in the module."""

    def __init__(self, numbers: Iterator[int]) -> None:
        self._numbers = numbers
        self._lines: list[str] = []
        self._last: Array
        self.computations: list[str] = []

    def add(self, like: Array, opcode: str, operands: Sequence[Array], rest: str = "") -> Array:
        self._last = like._replace(name=self._write(like.type, opcode, _names(operands), rest))
        return self._last

    def add_many(
        self, like: Sequence[Array], opcode: str, operands: Sequence[Array], rest: str, tuple_: bool
    ) -> list[Array]:
        if not tuple_:
            return [self.add(like[0], opcode, operands, rest)]
        name = self._write(f"({', '.join(x.type for x in like)})", opcode, _names(operands), rest)
        whole = [like[0]._replace(name=name)]
        return [self.add(x, "get-tuple-element", whole, f"index={i}") for i, x in enumerate(like)]

    def constant(self, element: str, value: str) -> Array:
        literal = f"({value}, 0)" if element.startswith("c") else value
        return Array(self._write(f"{element}[]", "constant", literal, ""), element, (), ())

    def bitcast(self, x: Array, like: Array) -> Array:
        return self.add(like, "bitcast", [x])

    def with_layout(self, x: Array, layout: tuple[int, ...]) -> Array:
        return x if x.layout == layout else self.add(x._replace(layout=layout), "copy", [x])

    def body(self, operands: Sequence[Array]) -> tuple["Writer", list[Array]]:
        """Start the body of a fusion, and return it with its parameters."""
        body = Writer(self._numbers)
        names = (body._write(x.type, "parameter", str(i), "") for i, x in enumerate(operands))
        return body, [x._replace(name=name) for x, name in zip(operands, names, strict=True)]

    def fuse(self, body: "Writer", operands: Sequence[Array]) -> Array:
        name = f"%pinned_body.{next(self._numbers)}"
        self.computations += [f"{name} {{", *body._lines, "}"]
        return self.add(body._last, "fusion", operands, f"kind=kLoop, calls={name}")

    def replacing(
        self, old: Instruction, inputs: Sequence[Array], results: Sequence[Array]
    ) -> list[str]:
        """Return the lines, with a last one that takes the name and the type of `old`."""
        pairs = zip(results, old.results, strict=True)
        names = _names([self.with_layout(x, like.layout) for x, like in pairs])
        last = f"{old.head} {'tuple' if old.is_tuple else 'bitcast'}({names})"
        if not old.is_tuple and "control-predecessors" not in old.attributes:
            return [*self._lines, last]
        # XLA has planned to reuse memory, and relies on no result being written before this point.
        lines, self._lines = [*self._lines, last], []
        types, operands = ", ".join(x.type for x in inputs), _names(inputs)
        gate = self._write(f"({types})", "tuple", operands, old.select(["control-predecessors"]))
        return [*self._lines, *(f"{line}, control-predecessors={{%{gate}}}" for line in lines)]

    def _write(self, result: str, opcode: str, operands: str, rest: str) -> str:
        name = f"pinned.{next(self._numbers)}"
        self._lines.append(f"  %{name} = {result} {opcode}({operands})" + (rest and f", {rest}"))
        return name


def _names(arrays: Iterable[Array]) -> str:
    return ", ".join(f"%{x.name}" for x in arrays)


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)))


def _commas(numbers: Iterable[int]) -> str:
    return ",".join(map(str, numbers))


def _unreadable(subject: str) -> errors.Error:
    return errors.UnimplementedError(
        f"A collective has {subject}, which cannot be used across processes.",
        hint="Use arrays of fixed shape. If jaxlib is newer than xlaplug, upgrade xlaplug.",
    )

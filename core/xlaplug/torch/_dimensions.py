"""Checks the shapes of a call against an exported program's dynamic dimensions.

A graph is right only for the sizes that its export allowed, and the graph itself does not say so.
"""

import math
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from xlaplug.errors import InvalidArgumentError, UnimplementedError
from xlaplug.torch._call_trees import Tree
from xlaplug.torch._tensors import Tensor, torch

_WIDEN = "or export the model again with dynamic_shapes that allow this size"
_BELOW_MINIMUM = (
    "but the export has a minimum of 2 for it, as Dim.AUTO and Dim.DYNAMIC give. The graph runs, "
    "as it does in PyTorch, but it has lost any branch of forward on such a size. To have the "
    "branches checked, export with torch.fx.experimental._config.backed_size_oblivious = True."
)


class _Use(NamedTuple):
    """One dynamic dimension of one input."""

    expression: Any
    size: int
    place: str


class Sizes:
    """Evaluates the shapes and strides in an export's examples, for one value of each variable."""

    def __init__(self, values: Mapping[str, int], below_minimum: list[str]) -> None:
        self._evaluate = cache(lambda expression: _evaluate(expression, values) or 0)
        self.has_small = any(value < 2 for value in values.values())
        # This has a warning for each size of 0 or 1 whose range starts at 2.
        self.below_minimum = below_minimum

    def shape(self, example: Tensor) -> list[int]:
        return [self._evaluate(_expression(x)) for x in example.shape]

    def strides(self, example: Tensor) -> list[int]:
        return [self._evaluate(_expression(x)) for x in example.stride()]

    def dimension_order(self, example: Tensor) -> list[int]:
        """Return the axes from the outermost in memory to the innermost."""
        strides, axes = self.strides(example), range(example.ndim)
        return sorted(axes, key=lambda axis: -strides[axis]) if all(strides) else list(axes)


def symbolic_shape(example: Tensor) -> tuple[int | str, ...]:
    sizes = map(_expression, example.shape)
    return tuple(int(x) if isinstance(x, int) or x.is_number else str(x) for x in sizes)


def solve_sizes(
    examples: Mapping[str, Tensor], shapes: Sequence[Sequence[int]], ranges: Mapping[Any, Any]
) -> Sizes:
    """Return the value of each variable, given the shape of each of the inputs in `examples`."""
    uses = [
        _Use(_expression(declared), size, f"Dimension {axis} of the input {name}")
        for (name, example), shape in zip(examples.items(), shapes, strict=True)
        for axis, (declared, size) in enumerate(zip(example.shape, shape, strict=True))
        if isinstance(declared, torch.SymInt)
    ]
    values: dict[str, int] = {}
    origins: dict[str, _Use] = {}
    # A variable that stands alone is the better source, and gives the clearer message.
    for use in sorted(uses, key=lambda x: (not x.expression.is_Symbol, len(_variables(x)))):
        if len(unknown := [x for x in _variables(use) if str(x) not in values]) == 1:
            name = str(unknown[0])
            values[name], origins[name] = _solve(use, name, values), use
        elif (expected := _evaluate(use.expression, values)) not in (None, use.size):
            sources = [origins[str(x)] for x in _variables(use)]
            raise InvalidArgumentError(
                f"{use.place} is {use.size}, but the model takes {use.expression}, which is "
                f"{expected} here.",
                hint=" ".join(f"{x.place} is {x.expression} = {x.size}." for x in sources),
            )
    below_minimum = []
    for expression, bounds in ranges.items():
        if (value := _evaluate(expression, values)) is not None and expression.free_symbols:
            same = (x for x in uses if str(x.expression) == str(expression))
            origin = origins[min(map(str, expression.free_symbols))]
            _check_range(expression, value, bounds, use := next(same, origin))
            if value < bounds.lower:
                below_minimum.append(f"{use.place} is {use.size}, {_BELOW_MINIMUM}")
    return Sizes(values, below_minimum)


def check_guards(guards: Sequence[str], trees: Mapping[Any, Tree], leaves: Sequence[Any]) -> None:
    """Evaluate the conditions that the export recorded, which are Python code about `L`."""
    remaining = iter(leaves)
    arguments = _Scope({name: _rebuild(tree, remaining) for name, tree in trees.items()})
    # The code names `*args` and `**kwargs` as the module does, and the export lists their items.
    scope = _Scope([("flat_args", leaves), *arguments.items()])
    for name in (x for guard in guards for x in re.findall(r"\bL\['(\w+)'\]", guard)):
        numbered = {int(x[1]): arguments[x[0]] for x in _matches(rf"{name}_(\d+)", arguments)}
        scope.setdefault(name, _Scope([*arguments.items(), *numbered.items()]))
    functions = import_module("torch.fx.experimental.symbolic_shapes").SYMPY_INTERP
    for guard in guards:
        condition = re.sub(r"\bL\['(\w+)'\]", r"\1", guard).replace(".size()", ".shape")
        try:
            holds = eval(guard, {**functions, "math": math, "inf": math.inf, "L": scope})
        except Exception as failure:
            raise UnimplementedError(
                f"The model is right only if {condition}, which cannot be checked ({failure!r}).",
                hint="Export it with fixed shapes, or with plain tensors as its arguments.",
            ) from failure
        if not holds:
            raise InvalidArgumentError(
                f"The model was exported for shapes with {condition}, and these do not meet that.",
                hint="Pass such shapes, or export the model again with an example of these.",
            )


class _Scope(dict[Hashable, Any]):
    """A guard may reach a child as an item or as an attribute, whatever the class is now."""

    def __getattr__(self, name: str) -> Any:
        return self[name]


def _matches(pattern: str, names: Mapping[Hashable, Any]) -> Iterator[re.Match[str]]:
    return filter(None, (re.fullmatch(pattern, str(name)) for name in names))


def _rebuild(tree: Tree, leaves: Iterator[Any]) -> Any:
    if tree.is_leaf:
        return next(leaves)
    children = {key: _rebuild(child, leaves) for key, child in tree.children.items()}
    return _Scope([*enumerate(children.values()), *children.items()])


def _expression(size: Any) -> Any:
    return size.node.expr if isinstance(size, torch.SymInt) else size


def _variables(use: _Use) -> list[Any]:
    return sorted(use.expression.free_symbols, key=str)


def _substitute(expression: Any, values: Mapping[str, int]) -> Any:
    return expression.subs({x: values[str(x)] for x in expression.free_symbols if str(x) in values})


def _evaluate(expression: Any, values: Mapping[str, int]) -> int | None:
    if isinstance(expression, int):
        return expression
    result = _substitute(expression, values)
    return int(result) if result.is_number else None


def _solve(use: _Use, variable: str, values: Mapping[str, int]) -> int:
    """PyTorch derives one dimension from another only as `a*x + b`."""
    at_zero, at_one = (_evaluate(use.expression, {**values, variable: x}) or 0 for x in (0, 1))
    value = (use.size - at_zero) // (at_one - at_zero or 1)
    if value < 0 or _evaluate(use.expression, {**values, variable: value}) != use.size:
        raise InvalidArgumentError(
            f"{use.place} is {use.size}, but the model takes {use.expression} for a whole number "
            f"{variable}.",
            hint=f"Pad the input to such a size, {_WIDEN}.",
        )
    return value


def _check_range(expression: Any, value: int, bounds: Any, use: _Use) -> None:
    # Dim.AUTO has the minimum 2 even where 1 is meant too, so PyTorch runs the graph for 0 and 1.
    if value > bounds.upper:
        limit = f"at most {bounds.upper}"
    elif bounds.lower != 2 and value < bounds.lower:
        limit = f"at least {bounds.lower}"
    else:
        return
    if str(expression) != str(use.expression):
        limit = f"{use.expression}, where {expression} is {limit}"
    raise InvalidArgumentError(
        f"{use.place} is {use.size}, but the model takes {limit}.",
        hint=f"Pad or split the input, {_WIDEN}.",
    )

"""Follows a loop, a branch or a `shard_map` on the host, one block at a time."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from xlaplug._base import jaxlib_adapter as jaxlib
from xlaplug._compare.cutting import ManualMesh, Scope
from xlaplug._compare.graph import Block, Step, Variable
from xlaplug._compare.results import Value
from xlaplug._compare.runnable import collapsed, joined, spread_over
from xlaplug.spmd import _split

Values: TypeAlias = dict[Variable, Value]
# It is given the values of the block's parameters and of what it uses, and returns its results'.
RunBlock: TypeAlias = Callable[[Scope, Block, Values], Mapping[Variable, Value]]


class CannotFollowError(Exception):
    """Devices take different paths, a value is missing, or the caller has seen enough."""


def follow(scope: Scope, step: Step, values: Mapping[Variable, Value], run: RunBlock) -> Values:
    """Return the values of the step's results."""
    outer = {x: values[x] for x in step.inputs if x in values}

    def enter(block: Block, arguments: list[Value | None], scope: Scope = scope) -> list[Any]:
        given = zip(block.parameters, arguments, strict=True)
        results = run(scope, block, outer | {x: value for x, value in given if value})
        return [results.get(x) for x in block.results]

    state = [values.get(x) for x in step.operands]
    if step.name == "stablehlo.while":
        while _same_everywhere(enter(step.regions[0], state)[0]):
            state = enter(step.regions[1], state)
    elif step.name == "sdy.manual_computation":
        mesh, takes, gives = _read_shardings(scope, step)
        devices = range(scope.partitions)
        shards = [
            x and collapsed([np.asarray(x[0][split.part(device)]) for device in devices])
            for x, split in zip(state, takes, strict=True)
        ]
        results = enter(step.regions[0], list(shards), scope._replace(manual=mesh))
        state = [
            x and joined(spread_over(x, scope.partitions), split)
            for x, split in zip(results, gives, strict=True)
        ]
    else:
        index = _same_everywhere(state[0])
        if step.name == "stablehlo.if":
            index = 1 - index
        state = enter(step.regions[index if 0 <= index < len(step.regions) else -1], [])
    return {x: value for x, value in zip(step.results, state, strict=True) if value}


def _same_everywhere(value: Value | None) -> int:
    if value is None or len(value) > 1:
        raise CannotFollowError
    return int(value[0])


def _read_shardings(
    scope: Scope, step: Step
) -> tuple[ManualMesh, list[_split.Split], list[_split.Split]]:
    sdy, stated = jaxlib.shardy(), step.source.attributes
    takes, gives = (
        list(map(sdy.TensorShardingAttr, sdy.TensorShardingPerValueAttr(stated[x]).shardings))
        for x in ("in_shardings", "out_shardings")
    )
    reference = gives[0].mesh_or_ref
    mesh = sdy.MeshAttr(scope.graph.mesh(reference))
    axes = {x.name: x.size for x in map(sdy.MeshAxisAttr, mesh.axes)}
    manual = sdy.ManualAxesAttr(stated["manual_axes"])
    names = [manual[index] for index in range(len(manual))]
    # Along an axis that is left to the compiler, a device's part of a value is not known.
    if scope.manual or math.prod(axes[name] for name in names) != scope.partitions:
        raise CannotFollowError

    def split(value: Variable, sharding: Any) -> _split.Split:
        dimensions = map(sdy.DimensionShardingAttr, sharding.dimension_shardings)
        groups = tuple(tuple(sdy.AxisRefAttr(x).name for x in each.axes) for each in dimensions)
        return _split.along(value.array.shape if value.array else (), groups, axes)

    with mesh.context:
        quoted = {str(jaxlib.mlir_ir().StringAttr.get(x)): axes[x] for x in axes if x in names}
    return (
        ManualMesh(str(reference), quoted),
        list(map(split, step.operands, takes)),
        list(map(split, step.results, gives)),
    )

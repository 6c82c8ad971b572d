"""Writes the program that gives an array another split. XLA's partitioner adds the collectives."""

import math
from collections import Counter

import numpy as np

from xlaplug._programs.array_type import mlir_type
from xlaplug.spmd._hlo_builder import commas
from xlaplug.spmd._split import Shape, Split


def program(dtype_name: str, before: Split, after: Split, shardy: bool) -> str:
    return f"module @reshard {{\n{_module_body(dtype_name, before, after, shardy)}\n}}"


def _module_body(dtype_name: str, before: Split, after: Split, shardy: bool) -> str:
    tensor = mlir_type(dtype_name, before.shape)
    if not shardy:
        given, wanted = (f'{tensor} {{mhlo.sharding = "{_gspmd(x)}"}}' for x in (before, after))
        return f"func.func @main(%x: {given}) -> ({wanted}) {{ return %x : {tensor} }}"

    splits = [before, *_steps_between(before, after), after]
    lines = [f"sdy.mesh @m{index} = {_mesh(split)}" for index, split in enumerate(splits)]
    first, *steps, last = (_shardy(f"@m{index}", split) for index, split in enumerate(splits))
    given, wanted = (f"{tensor} {{sdy.sharding = #sdy.sharding{x}}}" for x in (first, last))
    lines.append(f"func.func @main(%x0: {given}) -> ({wanted}) {{")
    for index, sharding in enumerate(steps):
        lines.append(f"%y{index} = sdy.sharding_constraint %x{index} {sharding} : {tensor}")
        # Without the barrier, Shardy would merge the steps again.
        lines.append(f"%x{index + 1} = stablehlo.optimization_barrier %y{index} : {tensor}")
    return "\n".join([*lines, f"return %x{len(steps)} : {tensor}", "}"])


def _steps_between(before: Split, after: Split) -> list[Split]:
    """Cut the tiles smaller, exchange them, and then join them.

    If XLA had to do several of these steps at once, it would often gather the whole array on every
    device instead, and log a warning.
    """
    finest = tuple(map(math.lcm, before.counts, after.counts))
    if finest in (before.counts, after.counts) or 0 in before.shape:
        return []
    count = math.lcm(math.prod(before.counts), math.prod(after.counts))
    steps, last = [_cut(before, finest, count)], _cut(after, finest, count)
    while steps[-1].counts != last.counts:
        steps.append(_exchanged(steps[-1], last.counts))
    # XLA moves whole tiles to other devices by itself, so the last exchange can go straight there.
    steps[max(len(steps) - 1, 1) :] = [last]
    return [step for step in dict.fromkeys(steps) if step not in (before, after)]


def _cut(split: Split, finest: Shape, count: int) -> Split:
    """Return a split of `count` tiles, in which replicas keep different parts of their tile."""
    left, factors = count // math.prod(split.counts), []
    for own, most in zip(split.counts, finest, strict=True):
        factors.append(math.gcd(left, most // own))
        left //= factors[-1]
    parts, holders = list(np.ndindex(*factors)), Counter[Shape]()
    tiles = []
    for tile in split.tiles:
        part = parts[holders[tile] % len(parts)]
        holders[tile] += 1
        tiles.append(tuple(x * n + y for x, n, y in zip(tile, factors, part, strict=True)))
    counts = tuple(x * n for x, n in zip(split.counts, factors, strict=True))
    return Split(split.shape, counts, tuple(tiles))


def _exchanged(split: Split, wanted: Shape) -> Split:
    """Return the split after one all-to-all, which moves cuts from one dimension to another."""
    common = np.gcd(split.counts, wanted)
    factors = np.gcd.outer(split.counts // common, wanted // common)
    source, target = np.unravel_index(factors.argmax(), factors.shape)
    factor, counts, tiles = factors.max(), np.array(split.counts), np.array(split.tiles)
    counts[source] //= factor
    counts[target] *= factor
    tiles[:, source], moved = np.divmod(tiles[:, source], factor)
    tiles[:, target] = tiles[:, target] * factor + moved
    return Split(split.shape, tuple(counts.tolist()), tuple(map(tuple, tiles.tolist())))


def _tiling(split: Split) -> tuple[Shape, list[int]]:
    """Return a grid with an axis for each dimension and one for replicas, and its positions."""
    size = len(split.tiles)
    counts = (*split.counts, size // math.prod(split.counts))
    return counts, sorted(range(size), key=split.tiles.__getitem__)


def _mesh(split: Split) -> str:
    counts, positions = _tiling(split)
    axes = commas(f'"{axis}"={count}' for axis, count in enumerate(counts) if count > 1)
    # Shardy refuses a list of devices that is in the default order.
    order = "" if positions == sorted(positions) else f", device_ids=[{commas(positions)}]"
    return f"<[{axes}]{order}>"


def _shardy(mesh: str, split: Split) -> str:
    axes = (f'{{"{axis}"}}' if count > 1 else "{}" for axis, count in enumerate(split.counts))
    return f"<{mesh}, [{commas(axes)}]>"


def _gspmd(split: Split) -> str:
    if math.prod(split.counts) == 1:
        return "{replicated}"
    counts, positions = _tiling(split)
    return f"{{devices=[{commas(counts)}]{commas(positions)} last_tile_dim_replicate}}"

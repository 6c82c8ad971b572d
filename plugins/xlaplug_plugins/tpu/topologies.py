"""Describes TPU slices, so that programs can be compiled for them without a TPU."""

import re

from xlaplug import TopologySpec, errors

# The memory that libtpu lets a program use on each device. A device is a core up to v3 and on
# TPU7x, and otherwise a chip.
_GIBIBYTES = {
    "v2": 7.48,
    "v3": 15.48,
    "v4": 30.75,
    "v5e": 15.75,
    "v5p": 95.73,
    "v6e": 31.24,
    "tpu7x": 94.74,
}
_ALIASES = {"v5litepod": "v5e", "v7x": "tpu7x"}
_2D = {1: "1x1", 4: "2x2", 8: "2x4", 16: "4x4", 32: "4x8", 64: "8x8", 128: "8x16", 256: "16x16"}
_3D = {4: "2x2x1", 8: "2x2x2", 16: "2x2x4", 32: "2x4x4", 64: "4x4x4", 128: "4x4x8", 256: "4x8x8"}


def describe(name: str) -> TopologySpec:
    """Describe a libtpu topology such as v5e:2x2, or an accelerator type such as v5litepod-4."""
    parts = re.fullmatch(r"(\w+)(?::(\d{1,6}(?:x\d{1,6}){1,2})|-(\d{1,6}))", name.lower())
    generation = _ALIASES.get(parts[1], parts[1]) if parts else ""
    if not (shape := parts and (parts[2] or _shape_of(generation, int(parts[3])))):
        raise errors.InvalidArgumentError(
            f"{name!r} is not a TPU topology.",
            hint=f"Give a generation ({', '.join(_GIBIBYTES)}) and its chips, as in v5e:2x2 or "
            "v5p:2x2x1, or an accelerator type, as in v6e-8.",
        )
    options: dict[str, object] = {}
    if shape in ("1x1", "1x1x1"):
        options["chips_per_host_bounds"] = [1, 1, 1]
    if generation == "v4":
        # On real v4 hardware, a chip's two cores are one device.
        options["chip_config_name"] = "megacore"
    if any(wrap := _wrapping(generation, [*map(int, shape.split("x")), 1][:3])):
        options["wrap"] = wrap
    memory = int(_GIBIBYTES[generation] * 2**30) if generation in _GIBIBYTES else None
    return TopologySpec(f"{generation}:{shape}", options, memory)


def _wrapping(generation: str, sizes: list[int]) -> list[int]:
    """Return 1 for each axis that wraps around. libtpu does not infer this."""
    if generation in ("v4", "v5p"):
        return [int(all(size % 4 == 0 for size in sizes))] * 3
    return [int(generation in ("v5e", "v6e") and size == 16) for size in sizes]


def _shape_of(generation: str, count: int) -> str | None:
    if generation in ("v5e", "v6e"):
        return _2D.get(count)
    # The accelerator types of other generations count cores, and a chip has two.
    chips, odd = divmod(count, 2)
    return None if odd else (_2D if generation in ("v2", "v3") else _3D).get(chips)

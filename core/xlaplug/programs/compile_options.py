"""Builds XLA's CompileOptionsProto."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from xlaplug.errors import InvalidArgumentError
from xlaplug.programs.protobuf import field, integers, submessages
from xlaplug.text import is_encodable, shown

Flag: TypeAlias = str | bool | int | float
Flags: TypeAlias = Mapping[str, Flag]

_OVERRIDE_FIELDS = {str: 1, bool: 2, int: 3, float: 4}
_EFFORT_LEVELS = {"UNKNOWN": 0, "O0": 9, "O1": 19, "O2": 29, "O3": 39}
# As in JAX, these are given among the flags but have fields of their own. The defaults are JAX's.
_EFFORT_FIELDS = {"optimization_level": (24, "UNKNOWN"), "memory_fitting_level": (25, "O2")}


class Spread(NamedTuple):
    """How a program is spread over devices. `shardy` says that its shardings are Shardy's."""

    replicas: int = 1
    partitions: int = 1
    shardy: bool = False

    @property
    def size(self) -> int:
        return self.replicas * self.partitions

    def __str__(self) -> str:
        return f"{self.replicas} replica(s) of {self.partitions} partition(s)"


def serialize(spread: Spread, device_ids: Sequence[int], flags: Flags) -> bytes:
    """The ids run replica by replica. Without any, the plugin picks the devices."""
    replicas, partitions, shardy = spread
    device_ordinal = field(1, -1)
    build_options = device_ordinal + field(4, replicas) + field(5, partitions)
    if partitions > 1:
        use_spmd, use_shardy = field(6, True), field(19, shardy)
        build_options += use_spmd + use_shardy
    if device_ids:
        assignment = field(1, replicas) + field(2, partitions)
        for partition in range(partitions):
            ids = device_ids[partition::partitions]
            assignment += field(3, b"".join(field(1, number) for number in ids))
        build_options += field(9, assignment)
    for name, (number, default) in _EFFORT_FIELDS.items():
        if level := _effort_level(name, flags.get(name, default)):
            build_options += field(number, level)
    overrides = (
        field(7, field(1, name) + field(2, field(_OVERRIDE_FIELDS[type(value)], value)))
        for name, value in flags.items()
        if name not in _EFFORT_FIELDS
    )
    return field(3, build_options) + b"".join(overrides)


def assigned_ids(assignment: bytes) -> list[int]:
    """The ids in a DeviceAssignmentProto, replica by replica."""
    by_partition = [integers(ids, 1) for ids in submessages(memoryview(assignment), 3)]
    return [number for replica in zip(*by_partition, strict=False) for number in replica]


def read_flags(flags: object) -> dict[str, Flag]:
    """Names may keep their dashes, and values be paths or NumPy scalars."""
    if not isinstance(flags, Mapping) or not all(isinstance(name, str) for name in flags):
        raise InvalidArgumentError(
            f"The compile flags are {shown(flags)}.",
            hint="Give a dict, as in {'xla_dump_to': 'dump'}.",
        )
    for text in (x for pair in flags.items() for x in pair if isinstance(x, str)):
        if not is_encodable(text):
            raise InvalidArgumentError(
                f"The compile flags have {shown(text)}, which is not valid Unicode.",
                hint="Correct it.",
            )
    return {name.strip().lstrip("-"): _read_flag(name, value) for name, value in flags.items()}


def _effort_level(name: str, value: Flag) -> int:
    if (level := str(value).strip().upper()) not in _EFFORT_LEVELS:
        raise InvalidArgumentError(
            f"The compile flag {name} is {shown(value)}.",
            hint=f"Give one of {', '.join(_EFFORT_LEVELS)}.",
        )
    return _EFFORT_LEVELS[level]


def _read_flag(name: str, value: object) -> Flag:
    if isinstance(value, os.PathLike):
        value = os.fsdecode(value)
    elif isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str):
        # XLA reads numbers from text, but these two only with a capital letter.
        return {"true": True, "false": False}.get(value.strip().lower(), str(value))
    if isinstance(value, bool):
        return value
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return int(value)
    if isinstance(value, float):
        return float(value)
    raise InvalidArgumentError(
        f"The compile flag {name} is {shown(value)}.",
        hint="Give a str, a bool, a 64-bit int or a float.",
    )

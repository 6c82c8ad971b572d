"""Builds and reads XLA's CompileOptionsProto."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from xlaplug._base.text import is_encodable, short_repr
from xlaplug._programs.protobuf import (
    double_in,
    field,
    integers,
    number_in,
    signed,
    submessages,
    text_in,
    with_fields,
)
from xlaplug.errors import InvalidArgumentError

Flag: TypeAlias = str | bool | int | float
Flags: TypeAlias = Mapping[str, Flag]

# Field numbers in XLA's compile_options.proto and xla_data.proto, named after message and field.
_OPTIONS_TUPLED, _OPTIONS_BUILD, _OPTIONS_PROFILE, _OPTIONS_OVERRIDES = 2, 3, 5, 7
_BUILD_DEVICE_ORDINAL, _BUILD_DEBUG, _BUILD_REPLICAS, _BUILD_PARTITIONS = 1, 3, 4, 5
_BUILD_USE_SPMD, _BUILD_ASSIGNMENT, _BUILD_MEMORY, _BUILD_USE_SHARDY = 6, 9, 15, 19
_ASSIGNMENT_REPLICAS, _ASSIGNMENT_PARTITIONS, _ASSIGNMENT_DEVICES, _DEVICES_IDS = 1, 2, 3, 1
_MAP_KEY, _MAP_VALUE = 1, 2
_OVERRIDE_FIELDS = {str: 1, bool: 2, int: 3, float: 4}
# As in JAX, these are given among the flags but have fields of their own. The defaults are JAX's.
_EFFORT_FIELDS = {"optimization_level": (24, "UNKNOWN"), "memory_fitting_level": (25, "O2")}
_EFFORT_LEVELS = {"UNKNOWN": 0, "O0": 9, "O1": 19, "O2": 29, "O3": 39}
# As in JAX, the compiler must not look for a profile of earlier runs to optimize by.
_NO_PROFILE = -1

# JAX sets these in every compile. With XLA's own default, a minimum or maximum loses a NaN.
JAX_FLAGS: Flags = {"xla_cpu_enable_fast_min_max": False}
# XNNPACK's matrix product keeps a packed copy of its right operand, and takes any later operand at
# the same address for the same one. A caller cannot turn it on.
CORRECTING_FLAGS: Flags = {"xla_cpu_use_xnnpack": False}


class Spread(NamedTuple):
    """A program's device counts, and whether Shardy partitions it instead of GSPMD."""

    replicas: int = 1
    partitions: int = 1
    shardy: bool = False

    @property
    def size(self) -> int:
        return self.replicas * self.partitions

    def __str__(self) -> str:
        return f"{self.replicas} replica(s) of {self.partitions} partition(s)"


def serialize(
    spread: Spread,
    device_ids: Sequence[int],
    flags: Flags,
    *,
    tupled: bool = False,
    memory_limit: int = 0,
) -> bytes:
    """The ids are listed replica by replica. If there are none, the plugin picks the devices."""
    replicas, partitions, shardy = spread
    build = field(_BUILD_DEVICE_ORDINAL, -1)
    build += field(_BUILD_REPLICAS, replicas) + field(_BUILD_PARTITIONS, partitions)
    if partitions > 1:
        build += field(_BUILD_USE_SPMD, True) + field(_BUILD_USE_SHARDY, shardy)
    if device_ids:
        build += field(_BUILD_ASSIGNMENT, _assignment(replicas, partitions, device_ids))
    if memory_limit:
        # XLA recomputes values to fit this limit. Without it, XLA plans for the whole device.
        build += field(_BUILD_MEMORY, memory_limit)
    for name, (number, default) in _EFFORT_FIELDS.items():
        if level := _effort_level(name, flags.get(name, default)):
            build += field(number, level)
    overrides = (
        field(_MAP_KEY, name) + field(_MAP_VALUE, field(_OVERRIDE_FIELDS[type(value)], value))
        for name, value in flags.items()
        if name not in _EFFORT_FIELDS
    )
    options = field(_OPTIONS_TUPLED, True) if tupled else b""
    options += field(_OPTIONS_BUILD, build) + field(_OPTIONS_PROFILE, _NO_PROFILE)
    return options + b"".join(field(_OPTIONS_OVERRIDES, x) for x in overrides)


def for_one_device(options: bytes, device_id: int) -> bytes:
    """Return the same options, but for one replica on that device."""
    changes: dict[int, list[int | bytes]] = {
        _BUILD_REPLICAS: [1],
        _BUILD_PARTITIONS: [1],
        _BUILD_ASSIGNMENT: [_assignment(1, 1, [device_id])],
    }
    build = b"".join(submessages(memoryview(options), _OPTIONS_BUILD))
    return with_fields(
        memoryview(options), {_OPTIONS_BUILD: [with_fields(memoryview(build), changes)]}
    )


def _assignment(replicas: int, partitions: int, device_ids: Sequence[int]) -> bytes:
    message = field(_ASSIGNMENT_REPLICAS, replicas) + field(_ASSIGNMENT_PARTITIONS, partitions)
    for partition in range(partitions):
        ids = (field(_DEVICES_IDS, number) for number in device_ids[partition::partitions])
        message += field(_ASSIGNMENT_DEVICES, b"".join(ids))
    return message


def assigned_ids(assignment: bytes) -> list[int]:
    """Return the device ids in a DeviceAssignmentProto, replica by replica."""
    partitions = submessages(memoryview(assignment), _ASSIGNMENT_DEVICES)
    by_partition = [integers(devices, _DEVICES_IDS) for devices in partitions]
    return [number for replica in zip(*by_partition, strict=False) for number in replica]


class Options(NamedTuple):
    """`flags` has the overrides and the effort levels. `debug` is the DebugOptions, if any."""

    spread: Spread
    ids: tuple[int, ...]
    tupled: bool
    flags: dict[str, Flag]
    debug: memoryview | None


def read_options(serialized: bytes) -> Options:
    """The inverse of `serialize`, which also reads the options of other frameworks."""
    options = memoryview(serialized)
    build = memoryview(b"".join(submessages(options, _OPTIONS_BUILD)))
    counts = (max(number_in(build, x), 1) for x in (_BUILD_REPLICAS, _BUILD_PARTITIONS))
    spread = Spread(next(counts), next(counts), bool(number_in(build, _BUILD_USE_SHARDY)))
    flags: dict[str, Flag] = {}
    for name, (number, default) in _EFFORT_FIELDS.items():
        for level, value in _EFFORT_LEVELS.items():
            if value == number_in(build, number) and level not in (default, "UNKNOWN"):
                flags[name] = level
    for entry in submessages(options, _OPTIONS_OVERRIDES):
        override = memoryview(b"".join(submessages(entry, _MAP_VALUE)))
        flags[text_in(entry, _MAP_KEY)] = _override_value(override)
    ids = tuple(assigned_ids(b"".join(submessages(build, _BUILD_ASSIGNMENT))))
    debug = next(iter(submessages(build, _BUILD_DEBUG)), None)
    return Options(spread, ids, bool(number_in(options, _OPTIONS_TUPLED)), flags, debug)


def _override_value(override: memoryview) -> Flag:
    for kind in (bool, int):
        if numbers := signed(override, _OVERRIDE_FIELDS[kind]):
            return kind(numbers[-1])
    number = double_in(override, _OVERRIDE_FIELDS[float])
    return text_in(override, _OVERRIDE_FIELDS[str]) if number is None else number


def read_flags(flags: object) -> dict[str, Flag]:
    """Check a caller's flags. Names may start with dashes; values may be paths or NumPy scalars."""
    if not isinstance(flags, Mapping) or not all(isinstance(name, str) for name in flags):
        raise InvalidArgumentError(
            f"The compile flags are {short_repr(flags)}.",
            hint="Give a dict, as in {'xla_dump_to': 'dump'}.",
        )
    for text in (x for pair in flags.items() for x in pair if isinstance(x, str)):
        if not is_encodable(text):
            raise InvalidArgumentError(
                f"The compile flags have {short_repr(text)}, which is not valid Unicode.",
                hint="Correct it.",
            )
    return {name.strip().lstrip("-"): _read_flag(name, value) for name, value in flags.items()}


def _effort_level(name: str, value: Flag) -> int:
    if (level := str(value).strip().upper()) not in _EFFORT_LEVELS:
        raise InvalidArgumentError(
            f"The compile flag {name} is {short_repr(value)}.",
            hint=f"Give one of {', '.join(_EFFORT_LEVELS)}.",
        )
    return _EFFORT_LEVELS[level]


def _read_flag(name: str, value: object) -> Flag:
    if isinstance(value, os.PathLike):
        value = os.fsdecode(value)
    elif isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str):
        # XLA reads numbers from strings, but it reads a bool only as "True" or "False".
        return {"true": True, "false": False}.get(value.strip().lower(), str(value))
    if isinstance(value, bool):
        return value
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return int(value)
    if isinstance(value, float):
        return float(value)
    raise InvalidArgumentError(
        f"The compile flag {name} is {short_repr(value)}.",
        hint="Give a str, a bool, a 64-bit int or a float.",
    )

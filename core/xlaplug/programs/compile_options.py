"""Builds XLA's CompileOptionsProto."""

from collections.abc import Mapping
from typing import TypeAlias

from xlaplug.errors import InvalidArgumentError
from xlaplug.programs.protobuf import field

Flags: TypeAlias = Mapping[str, str | bool | int | float]

_OVERRIDE_FIELDS = {str: 1, bool: 2, int: 3, float: 4}


def for_one_device(device_id: int | None, flags: Flags) -> bytes:
    """Without an id, the plugin picks the device."""
    device_ordinal, replicas, partitions = field(1, -1), field(4, 1), field(5, 1)
    build_options = device_ordinal + replicas + partitions
    if device_id is not None:
        replica_count, computation_count, device_ids = field(1, 1), field(2, 1), field(1, device_id)
        build_options += field(9, replica_count + computation_count + field(3, device_ids))
    return field(3, build_options) + b"".join(field(7, _override(*flag)) for flag in flags.items())


def _override(name: str, value: str | bool | int | float) -> bytes:
    if type(value) not in _OVERRIDE_FIELDS:
        raise InvalidArgumentError(
            f"The compile flag {name} is {value!r}. Give a str, a bool, an int or a float."
        )
    return field(1, name) + field(2, field(_OVERRIDE_FIELDS[type(value)], value))

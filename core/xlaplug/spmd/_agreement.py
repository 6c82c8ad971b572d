"""Describes a process's work on a mesh in words, which the mesh's other processes compare.

A difference in any of them would end in a hang, or in a wrong result without an error.
"""

import hashlib
import re
import zlib
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xlaplug._programs.array_type import ArrayType
from xlaplug._runtime import Client, Device, Executable
from xlaplug._runtime.collective_wait import COLLECTIVE
from xlaplug._runtime.executable import SpanningExecutable
from xlaplug.errors import Error
from xlaplug.spmd._split import Axes, Split, spec_of

SAME_ARRAY = (
    "Pass the same whole array and spec in every process, or pass each process's own shards to "
    "mesh.from_shards."
)
_SAME_PROGRAM = "Give every process the same program and the same mesh, and use them in one order."
_SAME_BUILD = f"{_SAME_PROGRAM} Also give them the same XLA flags and the same plugin release."
_RESULT_TYPE = re.compile(r" = (\(.*?\)|\S+) " + COLLECTIVE.pattern)


def processes_of(devices: Iterable[Device]) -> tuple[int, ...]:
    return tuple(sorted({device.process_index for device in devices}))


def agree(
    client: Client, devices: Collection[Device], work: str, hint: str, note: Any = None
) -> list[Any]:
    """Return the note of each process. This does nothing unless the work is shared with others."""
    if not client._peers or not client._device_set.has_remote(devices):
        return []
    if client.process_index not in (processes := processes_of(devices)):
        return []
    return client._peers.agree(processes, client.process_index, work, note, hint)


def compile_together(
    client: Client, code: str | bytes, name: str, devices: Sequence[Device], options: dict[str, Any]
) -> Executable:
    """Compile what all the devices' processes do. `name` differs between different programs."""
    subject = f"{name} on the devices {list_ids(devices)}"
    agree(client, devices, f"compile {subject}", _SAME_PROGRAM)
    executable = client.compile(code, devices=devices, **options)
    if isinstance(executable, SpanningExecutable) and (peers := client._peers):
        processes, own, work = processes_of(devices), client.process_index, f"run {subject}"
        first_run = [work + _collectives_in(executable)]

        def before_run() -> None:
            if first_run:
                peers.agree(processes, own, first_run[0], None, _SAME_BUILD)
                first_run.clear()
            peers.record_run(processes, own, work)

        executable._before_run = before_run
    return executable


def _collectives_in(executable: Executable) -> str:
    """Each process compiles for itself, and may choose other layouts or another order."""
    with suppress(Error):
        if found := _RESULT_TYPE.findall(executable.optimized_program() or ""):
            return f", with collectives {digest(found)}"
    return ""


def digest(value: object) -> str:
    data = value if isinstance(value, bytes) else ascii(value).encode()
    return hashlib.sha256(data).hexdigest()[:12]


def list_ids(devices: Iterable[Device]) -> str:
    ids = [device.id for device in devices]
    return str(ids) if len(ids) <= 8 else f"[{ids[0]}, ...] ({digest(ids)})"


def describe_split(split: Split, axes: Axes) -> str:
    return "stacked" if split.stacked else f"split as {spec_of(split, axes)}"


def describe_values(array: NDArray[Any]) -> str:
    native = np.ascontiguousarray(array, array.dtype.newbyteorder("="))
    checksum = zlib.crc32(native.reshape(-1).view(np.uint8).data)
    return f"{ArrayType(array.dtype.name, array.shape)} with the checksum {checksum:08x}"

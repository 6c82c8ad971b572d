"""Reads the messages in which XLA wraps a module: an HloProto, and the two kinds of snapshot."""

from contextlib import suppress
from typing import Any, NamedTuple

from numpy.typing import NDArray

from xlaplug._programs import hlo
from xlaplug._programs.dumps import literals
from xlaplug._programs.protobuf import number_in, submessages, take_delimited
from xlaplug.errors import InvalidArgumentError, UnimplementedError

# Field numbers in XLA's hlo.proto. Every wrapper has what it wraps as its first field.
_WRAPPED, _SNAPSHOT_ARGUMENTS, _SNAPSHOT_RESULT, _UNOPTIMIZED_PARTITIONS = 1, 2, 3, 2
_INPUTS_ARGUMENTS, _INPUTS_DESCRIPTORS, _DESCRIPTOR_VERSION, _DESCRIPTOR_SIZE = 1, 2, 1, 2
_OWN_INPUTS = "Give the program its inputs as whole arrays in files."


class Snapshot(NamedTuple):
    """An HloModuleProto and the arrays of one call. `results` is empty if they were not stored."""

    program: bytes
    inputs: list[NDArray[Any]]
    results: list[NDArray[Any]]


class _Wrapper(NamedTuple):
    """`depth` is 2 for an HloSnapshot. `stream` has the arrays that follow the message."""

    module: memoryview
    message: memoryview
    depth: int
    stream: memoryview

    @property
    def is_snapshot(self) -> bool:
        return self.depth == 2 or bool(submessages(self.message, _UNOPTIMIZED_PARTITIONS))


def module_in(data: bytes) -> bytes | None:
    """Return the HloModuleProto in an HloProto or a snapshot, and None for other data."""
    wrapper = _unwrap(data)
    return bytes(wrapper.module) if wrapper else None


def is_snapshot(data: bytes) -> bool:
    wrapper = _unwrap(data)
    return bool(wrapper and wrapper.is_snapshot)


def read_snapshot(data: bytes) -> Snapshot:
    """Read data for which `is_snapshot` holds."""
    wrapper = _unwrap(data)
    assert wrapper
    program, message = bytes(wrapper.module), wrapper.message
    if max(hlo.counts(program).values(), default=1) > 1:
        raise _several_devices()
    try:
        if wrapper.depth == 1:
            return Snapshot(program, _unoptimized_inputs(wrapper), [])
        inputs, results = (
            [array for x in submessages(message, number) for array in literals.from_proto(x)]
            for number in (_SNAPSHOT_ARGUMENTS, _SNAPSHOT_RESULT)
        )
    except (ValueError, IndexError, OverflowError):
        raise InvalidArgumentError(
            "The arrays in the snapshot are damaged or cut short.",
            hint="Copy it again, or make the dump again.",
        ) from None
    return Snapshot(program, inputs, results)


def _unoptimized_inputs(wrapper: _Wrapper) -> list[NDArray[Any]]:
    partition, *others = submessages(wrapper.message, _UNOPTIMIZED_PARTITIONS)
    if others:
        raise _several_devices()
    inputs = [a for x in submessages(partition, _INPUTS_ARGUMENTS) for a in literals.from_proto(x)]
    stream = wrapper.stream
    for descriptor in submessages(partition, _INPUTS_DESCRIPTORS):
        if version := number_in(descriptor, _DESCRIPTOR_VERSION):
            raise UnimplementedError(
                f"The snapshot's arrays are in format {version}, and xlaplug reads format 0.",
                hint=_OWN_INPUTS,
            )
        size = number_in(descriptor, _DESCRIPTOR_SIZE)
        inputs += literals.from_stream(stream[:size])
        stream = stream[size:]
    return inputs


def _several_devices() -> UnimplementedError:
    return UnimplementedError(
        "The snapshot is of a program on several devices, and has only each device's part of the "
        "inputs.",
        hint=_OWN_INPUTS,
    )


def _unwrap(data: bytes) -> _Wrapper | None:
    whole = memoryview(data)
    candidates = [(whole, whole[:0])]
    # An unoptimized snapshot starts with its size, so that its arrays can pass protobuf's 2 GiB.
    with suppress(ValueError):
        candidates.append(take_delimited(whole))
    for message, stream in candidates:
        inner = message
        with suppress(ValueError):
            for depth in (1, 2):
                if bytes(inner[:1]) != b"\n":
                    break
                (inner,) = submessages(inner, _WRAPPED)
                if hlo.is_proto(inner):
                    return _Wrapper(inner, message, depth, stream)
    return None

"""Refuses the operations on which a plugin would hang, abort or silently give a wrong answer."""

import re
from collections.abc import Iterable

from xlaplug._programs import built_in_calls, device_groups
from xlaplug._programs.compile_options import Spread
from xlaplug._programs.diagnostics import USE_STABLEHLO
from xlaplug._programs.operations import Operation
from xlaplug.errors import InvalidArgumentError, UnimplementedError

FEEDS = {"infeed", "outfeed"}
_TRANSFERS = {"send", "recv"}
_RESIZES = {"set-dimension-size", "dynamic-reshape"}
# Only these opcodes, constants and custom calls are checked.
OPCODES = FEEDS | _TRANSFERS | _RESIZES | device_groups.COLLECTIVES | {"manual-computation"}
_CALLBACK = r"xla_\w*python_\w+_callback"


def check(operations: Iterable[Operation], spread: Spread) -> None:
    for operation in operations:
        opcode = operation.opcode
        if opcode == "constant" and operation.lacks_data():
            raise omitted_constant(str(operation))
        if opcode in FEEDS or (opcode in _TRANSFERS and operation.number("is_host_transfer")):
            raise host_transfer(str(operation))
        if opcode in _TRANSFERS:
            device_groups.check_transfer(operation, spread)
        elif opcode in device_groups.COLLECTIVES:
            device_groups.check_collective(operation, spread)
        elif opcode in _RESIZES:
            _check_sizes(operation)
        elif opcode == "custom-call":
            _check_call(operation, spread)
        elif opcode == "manual-computation" and spread.partitions == 1:
            raise _needs_partitions(operation)


def omitted_constant(subject: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"The values of the program's {subject} were left out when the program was written.",
        hint="Write it again with its constants. For XLA's dumps, add --xla_dump_large_constants "
        "to XLA_FLAGS. For MLIR, print it without large_elements_limit and the --mlir-elide flags.",
    )


def host_transfer(subject: str) -> UnimplementedError:
    return UnimplementedError(
        f"The program's {subject} exchanges data with the host while the program runs, and "
        "xlaplug cannot serve it.",
        hint="Pass the data as a parameter or a result. In JAX, remove the host callback, such as "
        "jax.debug.print or io_callback, or run the program with JAX.",
    )


def _check_call(call: Operation, spread: Spread) -> None:
    target = call.target()
    if re.fullmatch(_CALLBACK, target):
        raise host_transfer(f"{call}, a Python callback,")
    built_in_calls.check(call)
    if target == "SliceToDynamic":
        _check_sizes(call)
    is_reshard = target in built_in_calls.RESHARDS
    if is_reshard and spread.partitions == 1 and call.operands() != call.results():
        raise _needs_partitions(call)
    if is_reshard and spread.partitions > 1 and call.has_named_sharding():
        raise UnimplementedError(
            f"The program's {call} is from the middle of XLA's partitioning, and has a sharding "
            "in a form on which older plugins abort.",
            hint=USE_STABLEHLO,
        )


def _check_sizes(operation: Operation) -> None:
    """After the array, each operand is the size of one dimension."""
    first = operation.number("dimension")
    for result in operation.results()[:1]:
        for index, bound in enumerate(result.sizes[first:]):
            size = operation.constant_operand(index + 1)
            if size is not None and bound >= 0 and not 0 <= size <= bound:
                raise InvalidArgumentError(
                    f"The program's {operation} gives dimension {first + index} the size {size}, "
                    f"and its bound is {bound}.",
                    hint="Give a size from 0 to the bound, or raise the bound.",
                )


def _needs_partitions(operation: Operation) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"The program's {operation} works on each device's part of an array, but the program is "
        "compiled for one partition.",
        hint="Set partitions to the number of devices that the program was written for.",
    )

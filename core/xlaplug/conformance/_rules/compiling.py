"""Compiling programs, and what an executable reports."""

import ctypes
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from xlaplug._programs import hlo, jaxlib_mlir
from xlaplug._programs.compile_options import assigned_ids
from xlaplug.conformance._expect import Unsupported, expect, expect_equal, expect_error
from xlaplug.conformance._harness import DOUBLE, Harness, X, buffer_type, make_program
from xlaplug.conformance._optimized import hlo_module
from xlaplug.conformance._raw import array_at, bytes_at, read_values
from xlaplug.conformance._registry import Needs, rule
from xlaplug.errors import Error

_MATRIX, _COUNT = np.zeros((2, 3), np.float32), np.array(0, np.int32)
_THREE_RESULTS = make_program(
    "%0 = stablehlo.add %a, %a : $a\n%1 = stablehlo.negate %b : $b\n%2 = stablehlo.abs %c : $c",
    [_MATRIX, _COUNT, X],
    [_MATRIX, _COUNT, X],
)


def _convert_or_skip(convert: Callable[[], bytes]) -> bytes:
    try:
        return convert()
    except Error as error:
        raise Unsupported(f"The program cannot be built on this machine: {error}") from None


@rule(1, "StableHLO text compiles.")
def text(h: Harness) -> None:
    h.compile()


@rule(2, "StableHLO bytecode of the plugin's own version compiles and runs.")
def bytecode(h: Harness) -> None:
    stated = h.api.attributes("Plugin_Attributes").get("stablehlo_current_version")
    version = ".".join(map(str, stated)) if isinstance(stated, list) else "1.0.0"
    loaded = h.compile(_convert_or_skip(lambda: jaxlib_mlir.serialize(DOUBLE.encode(), version)))
    h.expect_doubles(loaded)


@rule(3, "The hlo format, which PyTorch/XLA sends, compiles and runs.")
def hlo_proto(h: Harness) -> None:
    source = b"HloModule m\nENTRY e { x = f32[8] parameter(0)\nROOT y = f32[8] add(x, x) }"
    loaded = h.compile(_convert_or_skip(lambda: hlo.from_own_text(source)), kind=b"hlo")
    h.expect_doubles(loaded)


@rule(4, "A malformed program is an error.")
def malformed(h: Harness) -> None:
    h.compile()
    for code in (
        "not a program",
        DOUBLE[:-12],
        DOUBLE.replace("stablehlo.add", "stablehlo.nonsense"),
    ):
        with expect_error(repr(code[:60])):
            h.compile(code)


@rule(5, "An unknown program format is an error.")
def unknown_format(h: Harness) -> None:
    h.compile()
    with suppress(Unsupported), expect_error("The format 'nonsense'"):
        h.compile(kind=b"nonsense")


@rule(6, "Malformed compile options are an error.")
def bad_options(h: Harness) -> None:
    h.compile()
    with expect_error("Three bytes of 0xff"):
        h.compile(options=b"\xff" * 3)


@rule(7, "An executable for one device has one replica, one partition and a name.")
def counts(h: Harness) -> None:
    executable = h.executable_of(h.compile())
    expect_equal(h.api("Executable_NumReplicas", executable).num_replicas, 1, "num_replicas")
    expect_equal(h.api("Executable_NumPartitions", executable).num_partitions, 1, "num_partitions")
    expect(h.api.text("Executable_Name", executable), "The executable's name is empty.")


@rule(8, "An executable knows the number, types and dimensions of its results.")
def outputs(h: Harness) -> None:
    executable = h.executable_of(h.compile(_THREE_RESULTS))
    expect_equal(h.api("Executable_NumOutputs", executable).num_outputs, 3, "num_outputs")
    args = h.api("Executable_OutputElementTypes", executable)
    types = array_at(args.output_types, args.num_output_types, ctypes.c_int)
    expect_equal(types, [*map(buffer_type, ("float32", "int32", "float32"))], "The list of types")
    args = h.api("Executable_OutputDimensions", executable)
    expect_equal(array_at(args.dim_sizes, args.num_outputs), [2, 0, 1], "The list of ranks")
    expect_equal(array_at(args.dims, 3, ctypes.c_int64), [2, 3, 8], "The list of dimensions")


@rule(9, "An executable names a memory kind for each result.")
def memory_kinds(h: Harness) -> None:
    args = h.api("Executable_OutputMemoryKinds", h.executable_of(h.compile(_THREE_RESULTS)))
    sizes = array_at(args.memory_kind_sizes, args.num_outputs)
    kinds = list(map(bytes_at, array_at(args.memory_kinds, args.num_outputs), sizes))
    expect(len(kinds) == 3 and all(kinds), f"The memory kinds are {kinds}.")


@rule(10, "An executable is loaded on the device that its options name.")
def placement(h: Harness) -> None:
    device = h.devices[-1]
    found = h.api.handles("LoadedExecutable_AddressableDevices", h.compile(devices=[device]))
    expect_equal(list(map(h.id_of, found)), [h.id_of(device)], "The list of device ids")


@rule(11, "An executable's serialized device assignment matches its compile options.")
def assignment(h: Harness) -> None:
    loaded = h.compile(devices=h.devices[-1:])
    ids = assigned_ids(h.api.serialized("LoadedExecutable_GetDeviceAssignment", loaded))
    expect_equal(ids, [h.id_of(h.devices[-1])], "The list of ids")


@rule(12, "Equal programs have the same fingerprint, and different programs do not.")
def fingerprint(h: Harness) -> None:
    first, again, other = (
        h.api.data("Executable_Fingerprint", h.executable_of(h.compile(code)))
        for code in (DOUBLE, DOUBLE, _THREE_RESULTS)
    )
    expect(first == again != other, f"The fingerprints are {first!r}, {again!r} and {other!r}.")


@rule(13, "The optimized program is returned in two calls: first its size, then its code.")
def optimized(h: Harness) -> None:
    program_format, _ = h.optimized_program(h.executable_of(h.compile()))
    expect(program_format, "The program names no format.")


@rule(14, "The cost analysis has distinct names and known types.")
def costs(h: Harness) -> None:
    args = h.api("Executable_GetCostAnalysis", h.executable_of(h.compile()))
    read_values(args.properties, args.num_properties)


@rule(15, "The compiled memory statistics cover the arguments and the results.")
def memory_use(h: Harness) -> None:
    stats = h.api("Executable_GetCompiledMemoryStats", h.executable_of(h.compile()))
    sizes = [stats.argument_size_in_bytes, stats.output_size_in_bytes]
    expect(min(sizes) >= X.nbytes, f"The sizes are {sizes}, for arrays of {X.nbytes} bytes.")


@rule(16, "The size of the generated code is not negative.")
def code_size(h: Harness) -> None:
    executable = h.executable_of(h.compile())
    args = h.api("Executable_SizeOfGeneratedCodeInBytes", executable, size_in_bytes=-1)
    expect(args.size_in_bytes >= 0, f"The size is {args.size_in_bytes}.")


@rule(17, "An executable is reported as deleted if and only if it has been deleted.")
def is_deleted(h: Harness) -> None:
    loaded = h.compile()
    before = h.api("LoadedExecutable_IsDeleted", loaded).is_deleted
    expect(not before, "A new executable is reported as deleted.")
    h.api("LoadedExecutable_Delete", loaded)
    after = h.api("LoadedExecutable_IsDeleted", loaded).is_deleted
    expect(after, "A deleted executable is reported as live.")


@rule(18, "A loaded executable stays usable after its PJRT_Executable is destroyed.")
def executable_is_separate(h: Harness) -> None:
    loaded = h.compile()
    h.destroy(h.executable_of(loaded))
    h.expect_doubles(loaded)


@rule(19, "Destroying a null executable, loaded or not, does nothing.", Needs.INITIALIZED)
def destroy_null(h: Harness) -> None:
    h.api("Executable_Destroy", 0)
    h.api("LoadedExecutable_Destroy", 0)


@rule(20, "The optimized program has the program's parameters, in a format that frameworks read.")
def optimized_is_readable(h: Harness) -> None:
    module = hlo_module(*h.optimized_program(h.executable_of(h.compile())))
    parameters, _ = hlo.entry_shapes(module)
    types = [str(hlo.array_type(shape)) for shape in parameters]
    expect_equal(types, ["float32[8]"], "The list of parameters")

import ctypes
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from xlaplug.conformance.harness import DOUBLE, TYPES, Harness, X, make_program
from xlaplug.conformance.raw import (
    Unsupported,
    array_at,
    bytes_at,
    expect,
    expect_equal,
    expect_error,
    make_struct,
    read_values,
)
from xlaplug.conformance.registry import Needs, rule
from xlaplug.errors import Error
from xlaplug.programs import hlo, jaxlib_mlir
from xlaplug.programs.compile_options import Spread
from xlaplug.programs.protobuf import integers, submessages

_MATRIX, _COUNT = np.zeros((2, 3), np.float32), np.array(0, np.int32)
_THREE_RESULTS = make_program(
    "%0 = stablehlo.add %a, %a : $a\n%1 = stablehlo.negate %b : $b\n%2 = stablehlo.abs %c : $c",
    [_MATRIX, _COUNT, X],
    [_MATRIX, _COUNT, X],
)


def _three(h: Harness) -> int:
    return h.executable_of(h.compile(_THREE_RESULTS))


def _converted(convert: Callable[[], bytes]) -> bytes:
    try:
        return convert()
    except Error as error:
        raise Unsupported(f"The program cannot be made here: {error}") from None


@rule(1, "StableHLO text compiles.")
def text(h: Harness) -> None:
    h.compile()


@rule(2, "StableHLO bytecode of the plugin's own version compiles and runs.")
def bytecode(h: Harness) -> None:
    stated = read_values(h.api("Plugin_Attributes")).get("stablehlo_current_version")
    version = ".".join(map(str, stated)) if isinstance(stated, list) else "1.0.0"
    loaded = h.compile(_converted(lambda: jaxlib_mlir.serialize(DOUBLE.encode(), version)))
    h.expect_value(h.run(loaded, h.put(X))[0], X + X, "The result")


@rule(3, "The hlo format, which PyTorch/XLA sends, compiles and runs.")
def hlo_proto(h: Harness) -> None:
    source = b"HloModule m\nENTRY e { x = f32[8] parameter(0)\nROOT y = f32[8] add(x, x) }"
    loaded = h.compile(_converted(lambda: hlo.from_own_text(source)), kind=b"hlo")
    h.expect_value(h.run(loaded, h.put(X))[0], X + X, "The result")


@rule(4, "A program that is malformed is an error.")
def malformed(h: Harness) -> None:
    h.compile()
    for code in (
        "not a program",
        DOUBLE[:-12],
        DOUBLE.replace("stablehlo.add", "stablehlo.nonsense"),
    ):
        with expect_error(repr(code[:60])):
            h.compile(code)


@rule(5, "A format that is unknown is an error.")
def unknown_format(h: Harness) -> None:
    h.compile()
    with suppress(Unsupported), expect_error("The format 'nonsense'"):
        h.compile(kind=b"nonsense")


@rule(6, "Compile options that are malformed are an error.")
def bad_options(h: Harness) -> None:
    h.compile()
    fields = h.program_fields(DOUBLE.encode(), b"mlir", Spread(), ())
    with expect_error("Three bytes of 0xff"):
        h.api(
            "Client_Compile",
            client=h.client,
            **fields | {"options": b"\xff" * 3, "options_size": 3},
        )


@rule(7, "An executable for one device has one replica, one partition and a name.")
def counts(h: Harness) -> None:
    executable = h.executable_of(h.compile())
    for name in ("Executable_NumReplicas", "Executable_NumPartitions"):
        expect_equal(h.api(name, executable=executable).count, 1, f"PJRT_{name}")
    expect(h.api.text("Executable_Name", executable=executable), "Its name is empty.")


@rule(8, "An executable knows the number, types and dimensions of its results.")
def outputs(h: Harness) -> None:
    executable = _three(h)
    expect_equal(h.api("Executable_NumOutputs", executable=executable).count, 3, "The number")
    answer = h.api("Executable_OutputElementTypes", executable=executable)
    types = [TYPES[x] for x in array_at(answer.types, answer.count, ctypes.c_int)]
    expect_equal(types, ["float32", "int32", "float32"], "The list of types")
    answer = h.api("Executable_OutputDimensions", executable=executable)
    expect_equal(array_at(answer.ranks, answer.count), [2, 0, 1], "The list of ranks")
    expect_equal(array_at(answer.dims, 3, ctypes.c_int64), [2, 3, 8], "The list of dimensions")


@rule(9, "An executable names a memory kind for each result.")
def memory_kinds(h: Harness) -> None:
    answer = h.api("Executable_OutputMemoryKinds", executable=_three(h))
    kinds = list(
        map(bytes_at, array_at(answer.kinds, answer.count), array_at(answer.sizes, answer.count))
    )
    expect(len(kinds) == 3 and all(kinds), f"They are {kinds}.")


@rule(10, "An executable is loaded on the device that its options name.")
def placement(h: Harness) -> None:
    device = h.devices[-1]
    found = h.api.handles(
        "LoadedExecutable_AddressableDevices", executable=h.compile(devices=[device])
    )
    expect_equal(list(map(h.id_of, found)), [h.id_of(device)], "The list of its devices")


@rule(11, "An executable's serialized device assignment is that of its options.")
def assignment(h: Harness) -> None:
    loaded = h.compile(devices=h.devices[-1:])
    proto = memoryview(h.api.serialized("LoadedExecutable_GetDeviceAssignment", executable=loaded))
    ids = [number for row in submessages(proto, 3) for number in integers(row, 1)]
    expect_equal(ids, [h.id_of(h.devices[-1])], "The list of ids")


@rule(12, "Equal compiles have one fingerprint, and another program has another.")
def fingerprint(h: Harness) -> None:
    first, again, other = (
        bytes_at(answer.text, answer.text_size)
        for code in (DOUBLE, DOUBLE, _THREE_RESULTS)
        for answer in [h.api("Executable_Fingerprint", executable=h.executable_of(h.compile(code)))]
    )
    expect(first == again != other, f"They are {first!r}, {again!r} and {other!r}.")


@rule(13, "The optimized program gives its size first, and then that much code.")
def optimized(h: Harness) -> None:
    executable, program = h.executable_of(h.compile()), make_struct("Program")
    h.api("Executable_OptimizedProgram", executable=executable, program=program)
    expect(0 < program.code_size < 2**28, f"Its size is {program.code_size}.")
    room = np.zeros(program.code_size + 8, np.uint8)
    program.code = room.ctypes.data
    h.api("Executable_OptimizedProgram", executable=executable, program=program)
    expect(room.any() and not room[-8:].any(), "It wrote nothing, or too much.")
    expect(bytes_at(program.format, program.format_size), "It names no format.")


@rule(14, "The cost analysis has distinct names and known types.")
def costs(h: Harness) -> None:
    read_values(h.api("Executable_GetCostAnalysis", executable=h.executable_of(h.compile())))


@rule(15, "The compiled memory statistics cover the arguments and the results.")
def memory_use(h: Harness) -> None:
    stats = h.api("Executable_GetCompiledMemoryStats", executable=h.executable_of(h.compile()))
    sizes = [stats.arguments, stats.results]
    expect(min(sizes) >= X.nbytes, f"They are {sizes}, for arrays of {X.nbytes} bytes.")


@rule(16, "The size of the generated code is not negative.")
def code_size(h: Harness) -> None:
    answer = h.api(
        "Executable_SizeOfGeneratedCodeInBytes", executable=h.executable_of(h.compile()), size=-1
    )
    expect(answer.size >= 0, f"It is {answer.size}.")


@rule(17, "An executable says that it is deleted exactly when it has been.")
def is_deleted(h: Harness) -> None:
    loaded = h.compile()
    expect(not h.api("LoadedExecutable_IsDeleted", executable=loaded).answer, "A new one says so.")
    h.api("LoadedExecutable_Delete", executable=loaded)
    expect(h.api("LoadedExecutable_IsDeleted", executable=loaded).answer, "A deleted one does not.")


@rule(18, "Destroying the executable that a loaded one gave leaves that one usable.")
def inner_is_separate(h: Harness) -> None:
    loaded = h.compile()
    h.destroy(h.executable_of(loaded))
    h.expect_value(h.run(loaded, h.put(X))[0], X + X, "The result")


@rule(19, "Destroying a null executable, loaded or not, does nothing.", Needs.INITIALIZED)
def destroy_null(h: Harness) -> None:
    h.api("Executable_Destroy", executable=0)
    h.api("LoadedExecutable_Destroy", executable=0)

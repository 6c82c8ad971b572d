import ctypes
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from xlaplug.conformance.bench import DOUBLE, TYPES, Bench, X, function
from xlaplug.conformance.raw import (
    Unsupported,
    bytes_at,
    expect,
    expect_equal,
    make,
    read_values,
    refused,
    words,
)
from xlaplug.conformance.registry import Needs, rule
from xlaplug.errors import Error
from xlaplug.programs import hlo, jaxlib_mlir
from xlaplug.programs.compile_options import Spread
from xlaplug.programs.protobuf import integers, submessages

_MATRIX, _COUNT = np.zeros((2, 3), np.float32), np.array(0, np.int32)
_THREE_RESULTS = function(
    "%0 = stablehlo.add %a, %a : $a\n%1 = stablehlo.negate %b : $b\n%2 = stablehlo.abs %c : $c",
    [_MATRIX, _COUNT, X],
    [_MATRIX, _COUNT, X],
)


def _three(b: Bench) -> int:
    return b.inner(b.compile(_THREE_RESULTS))


def _converted(convert: Callable[[], bytes]) -> bytes:
    try:
        return convert()
    except Error as error:
        raise Unsupported(f"The program cannot be made here: {error}") from None


@rule(1, "StableHLO text compiles.")
def text(b: Bench) -> None:
    b.compile()


@rule(2, "StableHLO bytecode of the plugin's own version compiles and runs.")
def bytecode(b: Bench) -> None:
    stated = read_values(b.api("Plugin_Attributes")).get("stablehlo_current_version")
    version = ".".join(map(str, stated)) if isinstance(stated, list) else "1.0.0"
    loaded = b.compile(_converted(lambda: jaxlib_mlir.serialize(DOUBLE.encode(), version)))
    b.expect_value(b.run(loaded, b.put(X))[0], X + X, "The result")


@rule(3, "The hlo format, which PyTorch/XLA sends, compiles and runs.")
def hlo_proto(b: Bench) -> None:
    source = b"HloModule m\nENTRY e { x = f32[8] parameter(0)\nROOT y = f32[8] add(x, x) }"
    loaded = b.compile(_converted(lambda: hlo.from_own_text(source)), kind=b"hlo")
    b.expect_value(b.run(loaded, b.put(X))[0], X + X, "The result")


@rule(4, "A program that is malformed is an error.")
def malformed(b: Bench) -> None:
    b.compile()
    for code in (
        "not a program",
        DOUBLE[:-12],
        DOUBLE.replace("stablehlo.add", "stablehlo.nonsense"),
    ):
        with refused(repr(code[:60])):
            b.compile(code)


@rule(5, "A format that is unknown is an error.")
def unknown_format(b: Bench) -> None:
    b.compile()
    with suppress(Unsupported), refused("The format 'nonsense'"):
        b.compile(kind=b"nonsense")


@rule(6, "Compile options that are malformed are an error.")
def bad_options(b: Bench) -> None:
    b.compile()
    fields = b.program_fields(DOUBLE.encode(), b"mlir", Spread(), ())
    with refused("Three bytes of 0xff"):
        b.api(
            "Client_Compile",
            client=b.client,
            **fields | {"options": b"\xff" * 3, "options_size": 3},
        )


@rule(7, "An executable for one device has one replica, one partition and a name.")
def counts(b: Bench) -> None:
    executable = b.inner(b.compile())
    for name in ("Executable_NumReplicas", "Executable_NumPartitions"):
        expect_equal(b.api(name, executable=executable).count, 1, f"PJRT_{name}")
    expect(b.api.text("Executable_Name", executable=executable), "Its name is empty.")


@rule(8, "An executable knows the number, types and dimensions of its results.")
def outputs(b: Bench) -> None:
    executable = _three(b)
    expect_equal(b.api("Executable_NumOutputs", executable=executable).count, 3, "The number")
    answer = b.api("Executable_OutputElementTypes", executable=executable)
    types = [TYPES[x] for x in words(answer.types, answer.count, ctypes.c_int)]
    expect_equal(types, ["float32", "int32", "float32"], "The list of types")
    answer = b.api("Executable_OutputDimensions", executable=executable)
    expect_equal(words(answer.ranks, answer.count), [2, 0, 1], "The list of ranks")
    expect_equal(words(answer.dims, 3, ctypes.c_int64), [2, 3, 8], "The list of dimensions")


@rule(9, "An executable names a memory kind for each result.")
def memory_kinds(b: Bench) -> None:
    answer = b.api("Executable_OutputMemoryKinds", executable=_three(b))
    kinds = list(
        map(bytes_at, words(answer.kinds, answer.count), words(answer.sizes, answer.count))
    )
    expect(len(kinds) == 3 and all(kinds), f"They are {kinds}.")


@rule(10, "An executable is loaded on the device that its options name.")
def placement(b: Bench) -> None:
    device = b.devices[-1]
    found = b.api.handles(
        "LoadedExecutable_AddressableDevices", executable=b.compile(devices=[device])
    )
    expect_equal(list(map(b.id_of, found)), [b.id_of(device)], "The list of its devices")


@rule(11, "An executable's serialized device assignment is that of its options.")
def assignment(b: Bench) -> None:
    loaded = b.compile(devices=b.devices[-1:])
    proto = memoryview(b.api.serialized("LoadedExecutable_GetDeviceAssignment", executable=loaded))
    ids = [number for row in submessages(proto, 3) for number in integers(row, 1)]
    expect_equal(ids, [b.id_of(b.devices[-1])], "The list of ids")


@rule(12, "Equal compiles have one fingerprint, and another program has another.")
def fingerprint(b: Bench) -> None:
    first, again, other = (
        bytes_at(answer.text, answer.text_size)
        for code in (DOUBLE, DOUBLE, _THREE_RESULTS)
        for answer in [b.api("Executable_Fingerprint", executable=b.inner(b.compile(code)))]
    )
    expect(first == again != other, f"They are {first!r}, {again!r} and {other!r}.")


@rule(13, "The optimized program gives its size first, and then that much code.")
def optimized(b: Bench) -> None:
    executable, program = b.inner(b.compile()), make("Program")
    b.api("Executable_OptimizedProgram", executable=executable, program=program)
    expect(0 < program.code_size < 2**28, f"Its size is {program.code_size}.")
    room = np.zeros(program.code_size + 8, np.uint8)
    program.code = room.ctypes.data
    b.api("Executable_OptimizedProgram", executable=executable, program=program)
    expect(room.any() and not room[-8:].any(), "It wrote nothing, or too much.")
    expect(bytes_at(program.format, program.format_size), "It names no format.")


@rule(14, "The cost analysis has distinct names and known types.")
def costs(b: Bench) -> None:
    read_values(b.api("Executable_GetCostAnalysis", executable=b.inner(b.compile())))


@rule(15, "The compiled memory statistics cover the arguments and the results.")
def memory_use(b: Bench) -> None:
    stats = b.api("Executable_GetCompiledMemoryStats", executable=b.inner(b.compile()))
    sizes = [stats.arguments, stats.results]
    expect(min(sizes) >= X.nbytes, f"They are {sizes}, for arrays of {X.nbytes} bytes.")


@rule(16, "The size of the generated code is not negative.")
def code_size(b: Bench) -> None:
    answer = b.api(
        "Executable_SizeOfGeneratedCodeInBytes", executable=b.inner(b.compile()), size=-1
    )
    expect(answer.size >= 0, f"It is {answer.size}.")


@rule(17, "An executable says that it is deleted exactly when it has been.")
def is_deleted(b: Bench) -> None:
    loaded = b.compile()
    expect(not b.api("LoadedExecutable_IsDeleted", executable=loaded).answer, "A new one says so.")
    b.api("LoadedExecutable_Delete", executable=loaded)
    expect(b.api("LoadedExecutable_IsDeleted", executable=loaded).answer, "A deleted one does not.")


@rule(18, "Destroying the executable that a loaded one gave leaves that one usable.")
def inner_is_separate(b: Bench) -> None:
    loaded = b.compile()
    b.destroy(b.inner(loaded))
    b.expect_value(b.run(loaded, b.put(X))[0], X + X, "The result")


@rule(19, "Destroying a null executable, loaded or not, does nothing.", Needs.INITIALIZED)
def destroy_null(b: Bench) -> None:
    b.api("Executable_Destroy", executable=0)
    b.api("LoadedExecutable_Destroy", executable=0)

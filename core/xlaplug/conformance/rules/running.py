import ctypes

import numpy as np

from xlaplug.conformance.bench import DOUBLE, TYPES, Bench, X, function
from xlaplug.conformance.raw import (
    Refusal,
    Unsupported,
    expect,
    expect_equal,
    make,
    refused,
    words,
)
from xlaplug.conformance.registry import rule

_SUBTRACT = function("%0 = stablehlo.subtract %a, %b : $a", [X, X], [X])


@rule(1, "An executable runs again and again, each time on its new argument.")
def repeats(b: Bench) -> None:
    loaded = b.compile()
    results = [b.run(loaded, b.put(X + n))[0] for n in range(50)]
    for n, result in enumerate(results):
        b.expect_value(result, 2 * (X + n), f"The result of call {n}")


@rule(2, "A result feeds the next call without being awaited.")
def chains(b: Bench) -> None:
    loaded, buffer = b.compile(), b.put(X)
    for _ in range(20):
        (buffer,) = b.run(loaded, buffer)
    b.expect_value(buffer, X * 2**20, "The last result")


@rule(3, "Arguments and results keep their order.")
def order(b: Bench) -> None:
    body = "%0 = stablehlo.subtract %a, %b : $a\n%1 = stablehlo.subtract %c, %a : $a"
    b.expect_results(body, [X, X * X, X * 8], [X - X * X, X * 8 - X])


@rule(4, "An argument that is not donated keeps its value, and may be passed twice.")
def arguments_survive(b: Bench) -> None:
    loaded, buffer = b.compile(_SUBTRACT), b.put(X)
    b.expect_value(b.run(loaded, buffer, buffer)[0], X - X, "The result")
    b.expect_value(buffer, X, "The argument")


@rule(5, "A result has its type, dimensions and device, and becomes ready.")
def results_describe_themselves(b: Bench) -> None:
    (result,) = b.run(b.compile(), b.put(X))
    dims = b.api("Buffer_Dimensions", buffer=result)
    expect_equal(words(dims.dims, dims.rank, ctypes.c_int64), [8], "The shape")
    expect_equal(TYPES[b.api("Buffer_ElementType", buffer=result).type], "float32", "The type")
    expect(b.api("Buffer_Device", buffer=result).device == b.devices[0], "It is on another device.")
    b.ready(result)


@rule(6, "A program without arguments runs.")
def no_arguments(b: Bench) -> None:
    b.expect_results("%0 = stablehlo.iota dim = 0 : $0", [], [np.arange(5, dtype=np.int32)])


@rule(7, "The completion event fires, also for a program without results.")
def completion(b: Bench) -> None:
    for code, count in ((DOUBLE, 1), (function("", [X], []), 0)):
        events = np.zeros(1, np.uintp)
        b.run(b.compile(code), b.put(X), count=count, events=events)
        b.wait(int(events[0]))


@rule(8, "A call completes though its argument and its executable are destroyed at once.")
def outlives_inputs(b: Bench) -> None:
    array = np.arange(2**20, dtype=np.float32)
    loaded = b.compile(function("%0 = stablehlo.add %a, %a : $a", [array], [array]))
    buffer = b.put(array)
    (result,) = b.run(loaded, buffer)
    b.destroy(buffer)
    b.destroy(loaded)
    b.put(-array)
    b.expect_value(result, array + array, "The result")


@rule(9, "The wrong number of arguments is an error.")
def wrong_count(b: Bench) -> None:
    loaded, buffer = b.compile(_SUBTRACT), b.put(X)
    for count in (1, 3):
        with refused(f"A call with {count} of 2 arguments"):
            b.ready(b.run(loaded, *[buffer] * count)[0])


@rule(10, "An argument of the wrong size is an error.")
def wrong_size(b: Bench) -> None:
    loaded = b.compile()
    with refused("An argument of 4 elements for 8"):
        b.ready(b.run(loaded, b.put(X[:4]))[0])


@rule(11, "A result that is an argument is a buffer of its own.")
def identity(b: Bench) -> None:
    code = "func.func @main(%a: tensor<8xf32>) -> tensor<8xf32> { return %a : tensor<8xf32> }"
    buffer = b.put(X)
    (result,) = b.run(b.compile(code), buffer)
    b.destroy(buffer)
    b.put(-X)
    b.expect_value(result, X, "The result")


@rule(12, "A call takes an execute context.")
def context(b: Bench) -> None:
    context = b.own("ExecuteContext", b.api("ExecuteContext_Create").context)
    (result,) = b.run(b.compile(), b.put(X), options=make("ExecuteOptions", context=context))
    b.expect_value(result, X + X, "The result")


@rule(13, "A call that names its device gives the right result, or an error.")
def named_device(b: Bench) -> None:
    loaded = b.compile()
    try:
        (result,) = b.run(loaded, b.put(X), device=b.devices[0])
    except Refusal as refusal:
        raise Unsupported(str(refusal)) from None
    b.expect_value(result, X + X, "The result")

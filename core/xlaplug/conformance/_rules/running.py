"""Calling an executable."""

import numpy as np

from xlaplug.conformance._expect import PluginError, Unsupported, expect, expect_equal, expect_error
from xlaplug.conformance._harness import DOUBLE, Harness, X, buffer_type, make_program
from xlaplug.conformance._raw import make_struct
from xlaplug.conformance._registry import rule

_SUBTRACT = make_program("%0 = stablehlo.subtract %a, %b : $a", [X, X], [X])


@rule(1, "An executable runs repeatedly, each time on a new argument.")
def repeats(h: Harness) -> None:
    loaded = h.compile()
    results = [h.run(loaded, h.put(X + n)) for n in range(50)]
    for n, result in enumerate(results):
        h.expect_value(result, 2 * (X + n), f"The result of call {n}")


@rule(2, "A result can be passed to the next call without being awaited.")
def chains(h: Harness) -> None:
    loaded, buffer = h.compile(), h.put(X)
    for _ in range(20):
        buffer = h.run(loaded, buffer)
    h.expect_value(buffer, X * 2**20, "The last result")


@rule(3, "Arguments and results keep their order.")
def order(h: Harness) -> None:
    body = "%0 = stablehlo.subtract %a, %b : $a\n%1 = stablehlo.subtract %c, %a : $a"
    h.expect_results(body, [X, X * X, X * 8], [X - X * X, X * 8 - X])


@rule(4, "An argument that is not donated keeps its value, and may be passed twice.")
def arguments_survive(h: Harness) -> None:
    loaded, buffer = h.compile(_SUBTRACT), h.put(X)
    h.expect_value(h.run(loaded, buffer, buffer), X - X, "The result")
    h.expect_value(buffer, X, "The argument")


@rule(5, "A result has its type, dimensions and device, and becomes ready.")
def results_describe_themselves(h: Harness) -> None:
    result = h.run(h.compile(), h.put(X))
    expect_equal(h.shape_of(result), (8,), "The shape")
    expect_equal(h.api("Buffer_ElementType", result).type, buffer_type("float32"), "The type")
    device = h.api("Buffer_Device", result).device
    expect(device == h.devices[0], "The result is on another device.")
    h.ready(result)


@rule(6, "A program without arguments runs.")
def no_arguments(h: Harness) -> None:
    h.expect_results("%0 = stablehlo.iota dim = 0 : $0", [], [np.arange(5, dtype=np.int32)])


@rule(7, "The completion event fires, also for a program without results.")
def completion(h: Harness) -> None:
    for code, count in ((DOUBLE, 1), (make_program("", [X], []), 0)):
        events = np.zeros(1, np.uintp)
        h.run_on_each(h.compile(code), [[h.put(X)]], count, device_complete_events=events)
        h.wait(int(events[0]))


@rule(8, "A call completes even if its argument and its executable are destroyed at once.")
def outlives_inputs(h: Harness) -> None:
    array = np.arange(2**20, dtype=np.float32)
    loaded = h.compile(make_program("%0 = stablehlo.add %a, %a : $a", [array], [array]))
    buffer = h.put(array)
    result = h.run(loaded, buffer)
    h.destroy(buffer)
    h.destroy(loaded)
    h.put(-array)
    h.expect_value(result, array + array, "The result")


@rule(9, "The wrong number of arguments is an error.")
def wrong_count(h: Harness) -> None:
    loaded, buffer = h.compile(_SUBTRACT), h.put(X)
    for count in (1, 3):
        with expect_error(f"A call with {count} of 2 arguments"):
            h.ready(h.run(loaded, *[buffer] * count))


@rule(10, "An argument of the wrong size is an error.")
def wrong_size(h: Harness) -> None:
    loaded = h.compile()
    with expect_error("An argument with 4 elements instead of 8"):
        h.ready(h.run(loaded, h.put(X[:4])))


@rule(11, "An argument that is returned unchanged becomes a separate buffer.")
def identity(h: Harness) -> None:
    code = "func.func @main(%a: tensor<8xf32>) -> tensor<8xf32> { return %a : tensor<8xf32> }"
    buffer = h.put(X)
    result = h.run(h.compile(code), buffer)
    h.destroy(buffer)
    h.put(-X)
    h.expect_value(result, X, "The result")


@rule(12, "A call takes an execute context.")
def context(h: Harness) -> None:
    context = h.own("ExecuteContext", h.api("ExecuteContext_Create").context)
    h.expect_doubles(h.compile(), options=make_struct("ExecuteOptions", context=context))


@rule(13, "A call that names its device gives the right result, or an error.")
def named_device(h: Harness) -> None:
    loaded = h.compile()
    try:
        result = h.run(loaded, h.put(X), execute_device=h.devices[0])
    except PluginError as error:
        raise Unsupported(str(error)) from None
    h.expect_value(result, X + X, "The result")

"""Calls that may reuse the memory of their arguments."""

import numpy as np

from xlaplug._runtime.host_arrays import empty
from xlaplug.conformance._expect import Unsupported, expect_error, expect_same
from xlaplug.conformance._harness import Harness, X, make_program
from xlaplug.conformance._raw import make_struct
from xlaplug.conformance._registry import rule

_DONATING = make_program(
    "%0 = stablehlo.subtract %a, %b : $a", [X, X], [X], {"a": "{tf.aliasing_output = 0 : i32}"}
)


def _donate(h: Harness) -> tuple[int, int]:
    loaded, buffer = h.compile(_DONATING), h.put(X)
    h.ready(h.run(loaded, buffer, h.put(X)))
    if not h.api("Buffer_IsDeleted", buffer).is_deleted:
        h.expect_value(buffer, X, "A donated argument that is not reported as deleted")
        raise Unsupported("The plugin does not use donated buffers.")
    return loaded, buffer


@rule(1, "A program that donates gives the right result, and does not change its other argument.")
def result(h: Harness) -> None:
    loaded, buffer, step = h.compile(_DONATING), h.put(X), h.put(X * X)
    for _ in range(3):
        buffer = h.run(loaded, buffer, step)
    h.expect_value(buffer, X - 3 * X * X, "The result")
    h.expect_value(step, X * X, "The other argument")


@rule(2, "A donated buffer is reported as deleted, and its ready event is an error.")
def consumed(h: Harness) -> None:
    _, buffer = _donate(h)
    with expect_error("Waiting for a donated buffer"):
        h.ready(buffer)


@rule(3, "Passing a donated buffer again is an error.")
def reuse(h: Harness) -> None:
    loaded, buffer = _donate(h)
    with expect_error("A donated buffer"):
        h.ready(h.run(loaded, buffer, h.put(X)))


@rule(4, "An argument that the options mark as not donatable keeps its value.")
def not_donatable(h: Harness) -> None:
    buffer, first = h.put(X), np.zeros(1, np.int64)
    fields = {"non_donatable_input_indices": first, "num_non_donatable_input_indices": 1}
    options = make_struct("ExecuteOptions", **fields)
    result = h.run(h.compile(_DONATING), buffer, h.put(-X), options=options)
    h.expect_value(result, X + X, "The result")
    h.expect_value(buffer, X, "The argument")


@rule(5, "Donation never writes to host memory that was shared as immutable.")
def immutable_host_memory(h: Harness) -> None:
    array = empty(8)
    array[:] = X
    loaded = h.compile(_DONATING)
    h.ready(h.run(loaded, h.put(array, semantics="kImmutableZeroCopy"), h.put(X)))
    expect_same(array, X, "The host memory")

import numpy as np

from xlaplug.conformance.bench import Bench, X, expect_same, function
from xlaplug.conformance.raw import Unsupported, make, refused
from xlaplug.conformance.registry import rule
from xlaplug.runtime.host_arrays import empty

_DONATING = function(
    "%0 = stablehlo.subtract %a, %b : $a", [X, X], [X], "{tf.aliasing_output = 0 : i32}"
)


def _donate(b: Bench) -> tuple[int, int]:
    loaded, buffer = b.compile(_DONATING), b.put(X)
    b.ready(b.run(loaded, buffer, b.put(X))[0])
    if not b.api("Buffer_IsDeleted", buffer=buffer).answer:
        b.expect_value(buffer, X, "A donated argument that does not say it is deleted")
        raise Unsupported("The plugin does not take donations.")
    return loaded, buffer


@rule(1, "A program that donates gives the right result, and leaves its other argument alone.")
def result(b: Bench) -> None:
    loaded, buffer, step = b.compile(_DONATING), b.put(X), b.put(X * X)
    for _ in range(3):
        (buffer,) = b.run(loaded, buffer, step)
    b.expect_value(buffer, X - 3 * X * X, "The result")
    b.expect_value(step, X * X, "The other argument")


@rule(2, "A donated buffer says that it is deleted, and its ready event is an error.")
def consumed(b: Bench) -> None:
    _, buffer = _donate(b)
    with refused("Waiting for a donated buffer"):
        b.ready(buffer)


@rule(3, "Passing a donated buffer again is an error.")
def reuse(b: Bench) -> None:
    loaded, buffer = _donate(b)
    with refused("A donated buffer"):
        b.ready(b.run(loaded, buffer, b.put(X))[0])


@rule(4, "An argument that the options mark as not donatable keeps its value.")
def withheld(b: Bench) -> None:
    buffer, options = b.put(X), make("ExecuteOptions", kept=np.zeros(1, np.int64), kept_count=1)
    b.expect_value(
        b.run(b.compile(_DONATING), buffer, b.put(-X), options=options)[0], X + X, "The result"
    )
    b.expect_value(buffer, X, "The argument")


@rule(5, "Donation never writes to host memory that was lent as immutable.")
def immutable_host_memory(b: Bench) -> None:
    array = empty(8)
    array[:] = X
    b.ready(b.run(b.compile(_DONATING), b.put(array, semantics=2), b.put(X))[0])
    expect_same(array, X, "The host memory")

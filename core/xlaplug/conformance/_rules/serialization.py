"""Saving executables and loading them again."""

from xlaplug.conformance._expect import expect_error
from xlaplug.conformance._harness import DOUBLE, Harness, X
from xlaplug.conformance._registry import rule


def _serialize(h: Harness, code: str = DOUBLE) -> bytes:
    """Compile and serialize a program, and destroy its executable."""
    loaded = h.compile(code)
    executable = h.executable_of(loaded)
    data = h.api.serialized("Executable_Serialize", executable)
    h.destroy(executable)
    h.destroy(loaded)
    return data


@rule(1, "A deserialized executable runs after its bytes and the original have been freed.")
def round_trip(h: Harness) -> None:
    h.expect_doubles(h.deserialize(_serialize(h)))


@rule(2, "Each serialization holds its own program.")
def programs_stay_apart(h: Harness) -> None:
    double, square = _serialize(h), _serialize(h, DOUBLE.replace("add", "multiply"))
    for data, wanted in ((double, X + X), (square, X * X)):
        h.expect_value(h.run(h.deserialize(data), h.put(X)), wanted, "The result")


@rule(3, "A deserialized executable can be serialized again.")
def twice(h: Harness) -> None:
    again = h.api.serialized("Executable_Serialize", h.executable_of(h.deserialize(_serialize(h))))
    h.expect_doubles(h.deserialize(again))


@rule(4, "Bytes that are not an executable are an error.")
def junk(h: Harness) -> None:
    _serialize(h)
    with expect_error("Plain text"):
        h.deserialize(b"These bytes are not an executable.")

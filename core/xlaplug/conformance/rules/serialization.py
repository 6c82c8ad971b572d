import numpy as np

from xlaplug.conformance.harness import DOUBLE, Harness, X
from xlaplug.conformance.raw import expect_error
from xlaplug.conformance.registry import rule


def _serialize(h: Harness, code: str = DOUBLE) -> bytes:
    """The executable is gone by the time that this returns."""
    loaded = h.compile(code)
    executable = h.executable_of(loaded)
    data = h.api.serialized("Executable_Serialize", executable=executable)
    h.destroy(executable)
    h.destroy(loaded)
    return data


def _load(h: Harness, data: bytes) -> int:
    lent = np.frombuffer(bytearray(data), np.uint8)
    answer = h.api("Executable_DeserializeAndLoad", client=h.client, data=lent, size=len(data))
    h.keep_alive(lent)[:] = 0
    return h.own("LoadedExecutable", answer.executable)


@rule(1, "A deserialized executable runs, without the bytes or the executable that it came from.")
def round_trip(h: Harness) -> None:
    h.expect_value(h.run(_load(h, _serialize(h)), h.put(X))[0], X + X, "The result")


@rule(2, "Each serialization holds its own program.")
def programs_stay_apart(h: Harness) -> None:
    double, square = _serialize(h), _serialize(h, DOUBLE.replace("add", "multiply"))
    for data, wanted in ((double, X + X), (square, X * X)):
        h.expect_value(h.run(_load(h, data), h.put(X))[0], wanted, "The result")


@rule(3, "A deserialized executable can be serialized in its turn.")
def twice(h: Harness) -> None:
    again = h.api.serialized(
        "Executable_Serialize", executable=h.executable_of(_load(h, _serialize(h)))
    )
    h.expect_value(h.run(_load(h, again), h.put(X))[0], X + X, "The result")


@rule(4, "Bytes that are no executable are an error.")
def junk(h: Harness) -> None:
    _serialize(h)
    with expect_error("A sentence"):
        _load(h, b"These bytes are not an executable.")

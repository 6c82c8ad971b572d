import numpy as np

from xlaplug.conformance.bench import DOUBLE, Bench, X
from xlaplug.conformance.raw import refused
from xlaplug.conformance.registry import rule


def _serialize(b: Bench, code: str = DOUBLE) -> bytes:
    """The executable is gone by the time that this returns."""
    loaded = b.compile(code)
    executable = b.inner(loaded)
    data = b.api.serialized("Executable_Serialize", executable=executable)
    b.destroy(executable)
    b.destroy(loaded)
    return data


def _load(b: Bench, data: bytes) -> int:
    lent = np.frombuffer(bytearray(data), np.uint8)
    answer = b.api("Executable_DeserializeAndLoad", client=b.client, data=lent, size=len(data))
    b.keep(lent)[:] = 0
    return b.own("LoadedExecutable", answer.executable)


@rule(1, "A deserialized executable runs, without the bytes or the executable that it came from.")
def round_trip(b: Bench) -> None:
    b.expect_value(b.run(_load(b, _serialize(b)), b.put(X))[0], X + X, "The result")


@rule(2, "Each serialization holds its own program.")
def programs_stay_apart(b: Bench) -> None:
    double, square = _serialize(b), _serialize(b, DOUBLE.replace("add", "multiply"))
    for data, wanted in ((double, X + X), (square, X * X)):
        b.expect_value(b.run(_load(b, data), b.put(X))[0], wanted, "The result")


@rule(3, "A deserialized executable can be serialized in its turn.")
def twice(b: Bench) -> None:
    again = b.api.serialized("Executable_Serialize", executable=b.inner(_load(b, _serialize(b))))
    b.expect_value(b.run(_load(b, again), b.put(X))[0], X + X, "The result")


@rule(4, "Bytes that are no executable are an error.")
def junk(b: Bench) -> None:
    _serialize(b)
    with refused("A sentence"):
        _load(b, b"These bytes are not an executable.")

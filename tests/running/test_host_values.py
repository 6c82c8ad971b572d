"""Host data reaches the device with its value unchanged, or is refused."""

from collections import deque

import numpy as np
import pytest

import xlaplug
from support.processes import output_of
from support.programs import program
from xlaplug import errors, spmd

X = np.arange(4, dtype=np.float32).reshape(2, 2)
IDENTITY = "func.func @main(%x: tensor<2x2xf32>) -> tensor<2x2xf32> { return %x : tensor<2x2xf32> }"


class Variable:
    """Acts like a variable of netCDF4, whose `__array__` returns a masked array."""

    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


WAYS_IN = {
    "put": lambda cpu, x: cpu.put(x),
    "share": lambda cpu, x: cpu.put(x, copy=None),
    "call": lambda cpu, x: cpu.compile(IDENTITY)(x)[0],
    "per device": lambda cpu, x: cpu.compile(IDENTITY).run_per_device([x])[0][0],
    "mesh put": lambda cpu, x: spmd.Mesh(cpu, a=2).put(x, "a"),
    "mesh call": lambda cpu, x: spmd.Mesh(cpu, a=1).compile(IDENTITY)(x)[0],
    "shards": lambda cpu, x: spmd.Mesh(cpu, a=2).from_shards([x, x], ()),
}
CONTAINERS = {
    "array": lambda x: x,
    "rows": list,
    "deque": deque,
    "elements": lambda x: [tuple(row) for row in x],
    "variable": Variable,
    "variables": lambda x: [Variable(row) for row in x],
}


@pytest.mark.parametrize("way", WAYS_IN.values(), ids=WAYS_IN)
@pytest.mark.parametrize("wrap", CONTAINERS.values(), ids=CONTAINERS)
def test_a_mask_is_never_dropped(cpu, way, wrap):
    with pytest.raises(errors.InvalidArgumentError, match=r"masked array with 1 masked.*filled"):
        way(cpu, wrap(np.ma.masked_equal(X, 2)))
    for nothing_masked in (np.ma.array(X), np.ma.array(X, mask=False)):
        np.testing.assert_array_equal(way(cpu, wrap(nothing_masked)), X)


def test_a_masked_array_is_not_shared(cpu):
    array = xlaplug.empty(4)
    for share in (cpu.from_dlpack, cpu.put):
        with pytest.raises(errors.InvalidArgumentError, match="masked"):
            share(np.ma.array(array, mask=[0, 1, 0, 0]), copy=False)
        assert np.shares_memory(np.from_dlpack(share(np.ma.array(array), copy=False)), array)


def test_integers_are_not_rounded_to_floats(cpu):
    for rounded in ([1, 2**63 + 1], [np.array([2**60 + 1]), np.ones(1, np.uint64)]):
        with pytest.raises(errors.InvalidArgumentError, match="would round"):
            cpu.put(rounded)
    for exact in ([1, 2**63], [0.5, 1e300], [2**60 + 1]):
        assert np.asarray(cpu.put(exact)).tolist() == exact
    assert np.asarray(cpu.compile(program("2xui64"))([1, 2**62 + 1])[0])[1] == 2**63 + 2


def test_any_byte_but_zero_is_true(cpu):
    exe = cpu.compile("""func.func @main(%x: tensor<4xi1>) -> tensor<4xi32> {
        %0 = stablehlo.convert %x : (tensor<4xi1>) -> tensor<4xi32>
        return %0 : tensor<4xi32> }""")
    raw = xlaplug.empty(4, np.uint8)
    raw[:] = [0, 1, 2, 255]
    mask = raw.view(bool)
    for value in (mask, cpu.put(mask), cpu.from_dlpack(mask)):
        assert np.asarray(exe(value)[0]).tolist() == [0, 1, 1, 1]
    with pytest.raises(errors.SharingError, match="other than 1"):
        cpu.put(mask, copy=False)
    assert raw.tolist() == [0, 1, 2, 255]


@pytest.mark.parametrize("place", [lambda cpu, x: x, lambda cpu, x: cpu.put(x).block_until_ready()])
def test_replicas_must_be_equal(cpu, place):
    mesh = spmd.Mesh(cpu, a=2, b=2)
    shards = [place(cpu, [value, np.nan]) for value in (1, 1, 2, 2)]
    np.testing.assert_array_equal(mesh.from_shards(shards, "a"), [1, np.nan, 2, np.nan])
    for spec in ("b", (None,), ()):
        with pytest.raises(errors.InvalidArgumentError, match="ranks 0 and 2 differ"):
            mesh.from_shards(shards, spec)
    with pytest.raises(errors.InvalidArgumentError, match="ranks 1 and 3 differ"):
        mesh[:, 1].from_shards({1: shards[1], 3: shards[3]}, ())


def test_a_lack_of_host_memory_is_reported_as_such():
    script = """
        import ml_dtypes, psutil, resource
        from xlaplug import spmd

        client, size = xlaplug.create_client("cpu"), 200_000_000
        packed, plain = np.zeros(size, ml_dtypes.int4), np.zeros(size, np.int8)
        buffer, sharded = client.put(packed), spmd.Mesh(client, a=2).put(plain, "a")
        # This leaves room for the packed values, but not for one byte for each.
        limit = psutil.Process().memory_info().vms + size * 3 // 4
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        for work in (
            lambda: np.asarray(buffer),
            lambda: np.asarray(sharded),
            lambda: client.put(packed),
            lambda: client.put([plain]),
            lambda: client.put(plain[::-1]),
            lambda: xlaplug.empty(size, np.int8),
        ):
            try:
                work()
            except xlaplug.Error as error:
                print(isinstance(error, xlaplug.errors.ResourceExhaustedError))
    """
    # Each further arena of malloc would reserve address space at a time of its own.
    assert output_of(script, MALLOC_ARENA_MAX=1) == "True\n" * 6

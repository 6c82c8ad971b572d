"""Moving arrays between the host and a device."""

from typing import Any

import numpy as np

from xlaplug._programs.array_type import ArrayType
from xlaplug._runtime.host_arrays import empty
from xlaplug.conformance._expect import Destination, expect_equal, expect_error, expect_same
from xlaplug.conformance._harness import Array, Harness, X, for_each_supported
from xlaplug.conformance._registry import rule

_CUBE = np.arange(24, dtype=np.int32).reshape(2, 3, 4)


def _random_array(shape: Any, dtype: Any = np.float32) -> Array:
    """Return random values in aligned memory, which a plugin could share instead of copying."""
    array = empty(shape, dtype)
    array[...] = np.random.default_rng(0).integers(1, 100, shape)
    return array


def _round_trip(h: Harness, array: Array, **fields: Any) -> None:
    h.expect_value(h.put(array, **fields), array, f"An array of shape {array.shape}")


def _strided_round_trip(h: Harness, array: Array) -> None:
    strides = np.array(array.strides, np.int64)
    _round_trip(h, array, byte_strides=strides, num_byte_strides=array.ndim)


def _each_type(h: Harness, names: str) -> None:
    def check(name: str) -> None:
        dtype = ArrayType(name, ()).dtype
        bits = np.random.default_rng(0).integers(0, 256, 21 * dtype.itemsize, np.uint8)
        if name in ("bool", "int4", "uint4"):
            array = (bits % (2 if name == "bool" else 16)).astype(np.int8)
            array = (array - 8 * (name == "int4")).astype(dtype)
        else:
            # Clear the exponent's top bit, so that no value is a NaN.
            array = (bits & 0xBF if "int" not in name else bits).view(dtype)
        _round_trip(h, array.reshape(3, 7))

    for_each_supported(names.split(), check)


def _check_shared(h: Harness, semantics: str) -> None:
    array = _random_array(1024)
    wanted, (buffer, done) = array.copy(), h.start_put(array, semantics)
    h.expect_value(buffer, wanted, "The array")
    h.destroy(buffer)
    h.wait(done)
    expect_same(array, wanted, "The host memory")


@rule(1, "Booleans and integers of every width survive a round trip.")
def integers_survive(h: Harness) -> None:
    _each_type(h, "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64")


@rule(2, "Floating-point and complex numbers of every width survive a round trip bit for bit.")
def floats_survive(h: Harness) -> None:
    _each_type(h, "float32 float16 bfloat16 float64 complex64 complex128 float8_e5m2 float8_e4m3fn")


@rule(3, "NaN, infinities, negative zero and subnormal numbers survive a round trip bit for bit.")
def special_values(h: Harness) -> None:
    _round_trip(h, np.array([np.nan, np.inf, -np.inf, -0.0, 1e-42, 3.4e38], np.float32))


@rule(4, "Four-bit integers, stored in a byte each on the host, survive a round trip.")
def narrow_integers(h: Harness) -> None:
    _each_type(h, "int4 uint4")


@rule(5, "An array of rank 0 survives a round trip.")
def scalars(h: Harness) -> None:
    _round_trip(h, np.array(2.5, np.float32))


@rule(6, "An array without elements is put and read.")
def empty_arrays(h: Harness) -> None:
    for shape in ((0,), (3, 0, 2)):
        _round_trip(h, np.zeros(shape, np.float32))


@rule(7, "Arrays of odd sizes and of high rank are read back in row-major order.")
def shapes(h: Harness) -> None:
    for shape in ((1,), (3,), (1, 1), (5, 3), (9, 129), (2, 3, 1, 2, 3, 2, 2)):
        for dtype in (np.float32, np.uint8):
            _round_trip(h, _random_array(shape, dtype))


@rule(8, "An array of many megabytes survives a round trip.")
def large(h: Harness) -> None:
    _round_trip(h, np.arange(2**22 + 3, dtype=np.int32))


@rule(9, "Explicit row-major strides give the same result as no strides.")
def dense_strides(h: Harness) -> None:
    _strided_round_trip(h, _CUBE)


@rule(10, "Strides that permute the axes are followed.")
def transposed(h: Harness) -> None:
    _strided_round_trip(h, _CUBE.transpose(2, 0, 1))
    _strided_round_trip(h, _CUBE[0].T)


@rule(11, "Strides that skip elements are followed.")
def gaps(h: Harness) -> None:
    _strided_round_trip(h, _CUBE[:, ::2, 1::2])


@rule(12, "Negative strides are followed.")
def negative_strides(h: Harness) -> None:
    _strided_round_trip(h, _CUBE[:, ::-1])


@rule(13, "Host memory needs no alignment beyond its element's, under any semantics.")
def unaligned(h: Harness) -> None:
    for name in ("OnlyDuringCall", "UntilTransferCompletes", "ZeroCopy"):
        _round_trip(h, _random_array(33)[1:], semantics=f"kImmutable{name}")


@rule(14, "With kImmutableOnlyDuringCall, the host memory may change once the call returns.")
def only_during_call(h: Harness) -> None:
    for size in (16, 2**20):
        array = _random_array(size)
        wanted, buffer = array.copy(), h.put(array)
        array[::-1] = 0
        h.expect_value(buffer, wanted, "The array whose source changed")


@rule(15, "With kImmutableUntilTransferCompletes, host memory may change after the done event.")
def until_done(h: Harness) -> None:
    for size in (16, 2**20):
        array = _random_array(size)
        wanted = array.copy()
        buffer, done = h.start_put(array, "kImmutableUntilTransferCompletes")
        h.wait(done)
        array[::-1] = 0
        h.expect_value(buffer, wanted, "The array whose source changed")


@rule(16, "With kImmutableZeroCopy, the done event fires at the latest when the buffer is freed.")
def zero_copy(h: Harness) -> None:
    _check_shared(h, "kImmutableZeroCopy")


@rule(17, "With kMutableZeroCopy, the done event fires at the latest when the buffer is freed.")
def mutable_zero_copy(h: Harness) -> None:
    _check_shared(h, "kMutableZeroCopy")


@rule(18, "After the done event of a zero-copy put, the buffer no longer reads the host memory.")
def not_read_after_done(h: Harness) -> None:
    array = _random_array(1024)
    wanted, (buffer, done) = array.copy(), h.start_put(array, "kImmutableZeroCopy")
    h.ready(buffer)
    if h.api("Event_IsReady", h.own("Event", done)).is_ready:
        array[:] = 0
    h.expect_value(buffer, wanted, "The array")


@rule(19, "A read without a destination returns the size that a destination needs.")
def size_query(h: Harness) -> None:
    args = h.api("Buffer_ToHostBuffer", h.put(_CUBE))
    expect_equal(args.dst_size, _CUBE.nbytes, "The size")


@rule(20, "A read into a destination that is too small is an error.")
def small_destination(h: Harness) -> None:
    target = np.zeros(8, np.float32)
    with expect_error("A destination of 16 bytes instead of 32"):
        h.wait(h.start_read(h.put(X), target[:4], [0]))


@rule(21, "A read into a larger destination fills its start.")
def large_destination(h: Harness) -> None:
    target = Destination(X, spare_bytes=16)
    h.wait(h.start_read(h.put(X), target.data, [0]))
    target.expect_written("The start")


@rule(22, "A read without a host layout returns a vector unchanged.")
def default_layout(h: Harness) -> None:
    target = Destination(X)
    h.wait(h.start_read(h.put(X), target.data, None))
    target.expect_written("The array")


@rule(23, "A read follows the host layout that it is given.")
def host_layout(h: Harness) -> None:
    target = Destination(_CUBE[0].T)
    h.wait(h.start_read(h.put(_CUBE[0]), target.data, [0, 1]))
    target.expect_written("The array in column-major order")


@rule(24, "A raw read gives the bytes at its offset.")
def raw_read(h: Harness) -> None:
    target = Destination(X[2:5])
    fields = {"dst": h.keep_alive(target.data), "offset": 8, "transfer_size": 12}
    h.wait(h.api("Buffer_CopyRawToHost", h.put(X), **fields).event)
    target.expect_written("The range of elements 2 to 4")


@rule(25, "Strides of zero, as of a broadcast array, are followed.")
def broadcast(h: Harness) -> None:
    _strided_round_trip(h, np.broadcast_to(X, (3, 8)))

"""The arrays that a Python backend's functions take and return."""

import gc
import threading
import weakref
from concurrent.futures import Future, ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

from support.programs import DOUBLE, program
from support.python_backends import Boxed, Boxing, running
from xlaplug import errors

X = np.arange(8, dtype=np.float32)
TWO_RESULTS = """func.func @main(%x: tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
  return %x, %x : tensor<8xf32>, tensor<8xf32>
}"""


def address(array):
    return np.asarray(array, copy=False).ctypes.data


def double_in_place(x):
    x *= 2
    return x


@pytest.mark.parametrize("shape", [(), (0,), (2, 3)])
@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("i1", bool),
        ("i4", ml_dtypes.int4),
        ("ui64", np.uint64),
        ("bf16", ml_dtypes.bfloat16),
        ("f8E5M2", ml_dtypes.float8_e5m2),
        ("complex<f64>", np.complex128),
    ],
)
def test_values_of_each_kind_pass_both_ways(name, dtype, shape):
    seen = []
    x = np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)
    identity = program("x".join([*map(str, shape), name]), "%0 = stablehlo.convert %x : TYPE")
    (y,) = running(lambda x: seen.append(x) or np.flip(x)).compile(identity)(x)
    np.testing.assert_array_equal(seen[0], x, strict=True)
    np.testing.assert_array_equal(np.asarray(y), np.flip(x), strict=True)


def test_neither_an_argument_nor_a_new_result_is_copied():
    addresses = []

    def double(x):
        y = x + x
        addresses.extend((x.ctypes.data, y.ctypes.data))
        return [y]

    client = running(double)
    x = client.put(X)
    (y,) = client.compile(DOUBLE)(x)
    assert addresses == [address(x), address(y)]


def test_an_argument_cannot_be_changed():
    client = running(double_in_place)
    x = client.put(X)
    with pytest.raises(errors.InternalError, match="read-only"):
        client.compile(DOUBLE, donate=[0])(x)
    assert np.array_equal(x, X)


@pytest.mark.parametrize(
    "as_result",
    [lambda x: x, lambda x: [x[:]], lambda x: x.reshape(2, 4).ravel(), memoryview],
    ids=["itself", "a view", "a view of a view", "a buffer"],
)
def test_a_result_in_reused_memory_keeps_its_value(as_result):
    scratch = np.empty(8, np.float32)
    double = running(lambda x: as_result(np.add(x, x, out=scratch))).compile(DOUBLE)
    (first,), (second,) = double(X), double(X + 1)
    assert np.array_equal(first, 2 * X)
    assert np.array_equal(second, 2 * X + 2)


def test_a_result_in_a_reused_list_keeps_its_value():
    results = [np.empty(8, np.float32)]

    def double(x):
        np.add(x, x, out=results[0])
        return results

    executable = running(double).compile(DOUBLE)
    (first,), _ = executable(X), executable(X + 1)
    assert np.array_equal(first, 2 * X)


def test_an_argument_that_the_backend_keeps_outlives_its_buffer():
    kept = []
    client = running(lambda x: kept.append(x) or x + x)
    executable = client.compile(DOUBLE)
    for step in range(20):
        executable(client.put(X + step))
    assert [x[0] for x in kept] == list(range(20))


def test_a_result_is_freed_with_its_buffer():
    made = []

    def double(x):
        y = x + x
        made.append(weakref.ref(y))
        return y

    executable = running(double).compile(DOUBLE)
    (y,) = executable(X)
    assert made[0]() is not None
    del y
    executable(X)
    assert made[0]() is None


def test_a_donated_argument_is_overwritten_in_place():
    client = running(double_in_place, supports_donation=True)
    x = client.put(X)
    before = address(x)
    (y,) = client.compile(DOUBLE, donate=[0])(x)
    assert (x.is_deleted(), address(y)) == (True, before)
    assert np.array_equal(y, 2 * X)


@pytest.mark.parametrize("own_arrays", [False, True])
@pytest.mark.parametrize("is_new", [False, True])
def test_donating_a_result_leaves_those_that_were_the_same_array(own_arrays, is_new):
    def run(x):
        if len(calls) > 1:
            double_in_place(x.value if own_arrays else x)
            return x
        if is_new:
            x = Boxed(x.value.copy(), 0) if own_arrays else x.copy()
        return [x, x]

    calls, base = [], {"base": Boxing} if own_arrays else {}
    client = running(lambda x: calls.append(0) or run(x), supports_donation=True, **base)
    x = client.put(X)
    first, second = client.compile(TWO_RESULTS)(x)
    (doubled,) = client.compile(DOUBLE, donate=[0])(first)
    assert np.array_equal(doubled, 2 * X)
    assert np.array_equal(second, X)
    assert np.array_equal(x, X)


def test_donating_a_result_leaves_the_backends_own_constant():
    constant = Boxed(X.copy(), 0)

    def run(x):
        return [Boxed(double_in_place(x.value), 0) if x.value[0] == 0 else constant]

    client = running(run, Boxing, supports_donation=True)
    (y,) = client.compile(DOUBLE, donate=[0])(*client.compile(DOUBLE)(X + 1))
    assert np.array_equal(y, 2 * X)
    assert np.array_equal(constant.value, X)


def test_a_result_is_not_copied_on_the_thread_that_the_copy_needs():
    def to_host(self, array):
        return stream.submit(lambda: array.value).result(timeout=30)

    with ThreadPoolExecutor(1) as stream:
        called = threading.Event()
        stream.submit(called.wait)
        hooks = {"supports_donation": True, "to_host": to_host}
        (y,) = running(lambda x: stream.submit(list, [x]), Boxing, **hooks).compile(DOUBLE)(X)
        called.set()
        assert np.array_equal(y, X)


def test_a_backend_keeps_its_own_arrays_between_calls():
    read = []
    client = running(
        lambda x: Boxed(x.value * 2 + x.device, x.device),
        Boxing,
        to_host=lambda self, array: read.append(array) or array.value,
    )
    executable = client.compile(DOUBLE)
    (y,) = executable(*executable(client.put(X, client.devices[1])))
    assert read == []
    assert np.array_equal(y, 4 * X + 3)
    assert np.array_equal(executable(client.put(y, client.devices[0]))[0], 8 * X + 6)


def test_a_backend_may_keep_the_array_that_was_put():
    x = X.copy()
    buffer = running(abs, Boxing).put(x)
    x[:] = 0
    assert np.array_equal(buffer, X)


def test_own_arrays_need_both_hooks():
    with pytest.raises(errors.InvalidArgumentError, match="only one of to_device"):
        running(abs, to_device=Boxing.to_device)


@pytest.mark.parametrize("base", [{}, {"base": Boxing}], ids=["NumPy", "own arrays"])
def test_a_call_returns_before_its_future(base):
    future = Future()
    (y,) = running(lambda x: future, **base).compile(DOUBLE)(X)
    assert (y.is_ready(), y.shape) == (False, (8,))
    future.set_result([Boxed(2 * X, 0) if base else 2 * X])
    assert np.array_equal(y, 2 * X)


@pytest.mark.parametrize(
    ("finish", "kind", "message"),
    [
        (lambda x: x.set_exception(MemoryError("no room")), errors.ResourceExhaustedError, "room"),
        (lambda x: x.set_result([X[:4]]), errors.InternalError, r"is float32\[4\]"),
        (Future.cancel, errors.CancelledError, "Cancelled"),
        (id, errors.CancelledError, "dropped a call's future"),
    ],
)
def test_a_future_that_gives_no_result(finish, kind, message):
    futures = [Future()]
    (y,) = running(lambda x: futures[0]).compile(DOUBLE)(X)
    finish(futures.pop())
    gc.collect()
    with pytest.raises(kind, match=message):
        y.block_until_ready(timeout=30)

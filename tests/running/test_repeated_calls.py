"""Calls and transfers remember shapes and layouts, which must never stand in for other ones."""

import inspect
import itertools
import pickle
import pydoc
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import xlaplug
from support.processes import output_of
from support.programs import DOUBLE
from xlaplug import _native, errors

X = np.arange(6, dtype=np.float32)
ARRAYS = [
    X,
    X.reshape(2, 3),
    X.reshape(3, 2),
    X.reshape(6, 1),
    X[:5],
    X.view(np.int32),
    X[:1].reshape(()),
]


def assert_holds(buffer, array, device):
    assert (buffer.shape, buffer.dtype, buffer.device) == (array.shape, array.dtype, device)
    np.testing.assert_array_equal(np.asarray(buffer), array)


def test_each_put_has_its_own_shape_and_device(cpu):
    cases = list(itertools.product(ARRAYS, cpu.devices[:2]))
    for pair in itertools.product(cases, repeat=2):
        for buffer, case in zip([cpu.put(*case) for case in pair], pair, strict=True):
            assert_holds(buffer, *case)


def test_threads_put_different_shapes(cpu):
    def repeat(array):
        for _ in range(300):
            assert_holds(cpu.put(array), array, cpu.devices[0])

    with ThreadPoolExecutor(len(ARRAYS)) as pool:
        list(pool.map(repeat, ARRAYS))


def test_put_takes_its_arguments_as_a_python_method_does(cpu):
    device = cpu.devices[1]
    for buffer in (
        cpu.put(X, device),
        cpu.put(X, device=device),
        cpu.put(copy=True, device=device, array=X),
        cpu.put(X, device, copy=None),
        xlaplug.Client.put(cpu, X, device),
    ):
        assert_holds(buffer, X, device)
    for arguments, named in [
        ((), {}),
        ((X, device, True), {}),
        ((X,), {"array": X}),
        ((X,), {"to": device}),
    ]:
        with pytest.raises(TypeError, match=r"Client.put\(\)"):
            cpu.put(*arguments, **named)


def test_put_describes_itself(cpu):
    assert list(inspect.signature(cpu.put).parameters) == ["array", "device", "copy"]
    assert "Transfer an array" in pydoc.render_doc(cpu.put)
    assert "Transfer an array" in pydoc.render_doc(xlaplug.Client)
    mocked = mock.create_autospec(xlaplug.Client, instance=True)
    mocked.put(X)
    mocked.put.assert_called_once_with(array=X)


def test_put_can_be_handled_as_a_python_method_can(cpu, monkeypatch):
    assert pickle.loads(pickle.dumps(xlaplug.Client.put)) is xlaplug.Client.put
    assert_holds(weakref.WeakMethod(cpu.put)()(X), X, cpu.devices[0])
    monkeypatch.setattr(xlaplug.Client.put, "is_traced", True, raising=False)
    assert cpu.put.is_traced


@pytest.mark.parametrize(("second", "questions"), [("tensor<2x3xf32>", 6), ("tensor<3x2xf32>", 2)])
def test_one_result_does_not_answer_for_the_layout_of_another(cpu, tmp_path, second, questions):
    # The CPU plugin cannot show the wrong value, because its reads ignore the layout.
    program = cpu.compile(f"""func.func @main(%x: tensor<2x3xf32>) -> (tensor<2x3xf32>, {second}) {{
        %y = stablehlo.reshape %x : (tensor<2x3xf32>) -> {second}
        return %x, %y : tensor<2x3xf32>, {second} }}""")
    with (tmp_path / "calls").open("w") as log:
        _native.log_calls_to(log.fileno())
        try:
            values = [np.asarray(y).ravel() for _ in range(3) for y in program(X.reshape(2, 3))]
        finally:
            _native.log_calls_to(-1)
    np.testing.assert_array_equal(values, [X] * 6)
    assert (tmp_path / "calls").read_text().count("PJRT_Buffer_GetMemoryLayout") == questions


def test_a_deleted_result_is_refused_after_another_was_read(cpu):
    first, second = cpu.put(X), cpu.put(X)
    np.asarray(first)
    second.delete()
    with pytest.raises(errors.FailedPreconditionError, match="deleted"):
        np.asarray(second)


def test_the_array_protocol_checks_its_arguments(cpu):
    buffer = cpu.put(X)
    assert (
        buffer.__array__(np.int8).dtype
        == buffer.__array__(copy=True, dtype=np.int8).dtype
        == np.int8
    )
    assert not buffer.__array__(None, False).flags.writeable
    for arguments, named in [((None,) * 3, {}), ((None,), {"dtype": None}), ((), {"order": "C"})]:
        with pytest.raises(TypeError, match="dtype, copy"):
            buffer.__array__(*arguments, **named)


def test_a_call_fits_in_the_smallest_stack_of_a_thread():
    printed = output_of(f"""
        import threading
        program = xlaplug.create_client("cpu").compile({DOUBLE!r})
        def call():
            print(np.asarray(program(np.ones(8, np.float32))[0]).sum())
        call()
        threading.stack_size(max(32 * 1024, os.sysconf("SC_THREAD_STACK_MIN")))
        threading.Thread(target=call).start()
    """)
    assert printed.split() == ["16.0", "16.0"]

import gc
import weakref

import jax
import ml_dtypes
import numpy as np
import pytest

import xlaplug
from support.accelerator import DLPackExporter
from support.arrays import aligned, is_freed
from support.gate import WIDTH
from support.programs import DOUBLE
from xlaplug import errors

X = np.arange(8, dtype=np.float32)


def address(buffer):
    return np.asarray(buffer, copy=False).ctypes.data


def test_even_an_array_that_could_be_shared_is_copied_by_default(cpu):
    array = aligned(np.ones(2**20, np.float32))
    buffer = cpu.put(array)
    array[:] = 0
    assert np.asarray(buffer).all()


@pytest.mark.parametrize("copy", [False, None])
@pytest.mark.parametrize("dtype", [np.float32, np.bool_, ml_dtypes.bfloat16])
def test_sharing(cpu, copy, dtype):
    array = aligned(X.reshape(2, 4).astype(dtype))
    buffer = cpu.put(array, cpu.devices[1], copy=copy)
    assert (address(buffer), buffer.device.id) == (array.ctypes.data, 1)


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (aligned(X)[1:], "xlaplug.empty"),
        (aligned(X.reshape(2, 4)).T, "row-major"),
        (aligned(X.astype(">f4")), "byte order"),
        (aligned(X.astype(ml_dtypes.int4)), "such arrays"),
        ([1.0], "no memory to share"),
    ],
)
def test_arrays_that_cannot_be_shared(cpu, value, reason):
    with pytest.raises(errors.SharingError, match=reason):
        cpu.put(value, copy=False)
    np.testing.assert_array_equal(cpu.put(value, copy=None), value)


def test_an_array_that_had_to_be_copied_may_be_changed_at_once(cpu):
    array = aligned(np.ones(2**22, np.float32))[1:]
    buffer = cpu.put(array, copy=None)
    array[-1] = 7
    assert np.asarray(buffer)[-1] == 1
    with pytest.raises(errors.SharingError, match="dtype"):
        np.asarray(buffer, np.float64, copy=False)


@pytest.mark.parametrize("wrong", [(3, object), (3, "U2"), (-1,), ("x",)])
def test_empty_refuses_invalid_shapes_and_dtypes(wrong):
    with pytest.raises(errors.InvalidArgumentError, match="numeric dtype"):
        xlaplug.empty(*wrong)


@pytest.mark.parametrize("kind", [errors.ResourceExhaustedError, errors.InvalidArgumentError])
def test_empty_refuses_an_array_that_does_not_fit_in_memory(kind):
    with pytest.raises(kind, match="no memory"):
        xlaplug.empty(2**60)


def test_a_shared_array_lives_as_long_as_the_work_that_reads_it(cpu, gate):
    array = aligned(np.ones(WIDTH, np.float32))
    reference = weakref.ref(array)
    (y,) = gate.program(cpu.put(array, copy=False))
    del array
    gc.collect()
    assert reference() is not None
    gate.open()
    assert (np.asarray(y) == 2).all()
    assert is_freed(reference)


@pytest.mark.parametrize("view", [lambda x: np.asarray(x, copy=False), np.from_dlpack])
def test_a_view_is_read_only_and_outlives_its_buffer(cpu, view):
    buffer = cpu.put(np.tile(X, 2**16))
    array = view(buffer)
    assert (array.ctypes.data, array.flags.writeable) == (address(buffer), False)
    buffer.delete()
    del buffer
    cpu.put(np.zeros(2**19, np.float32))
    np.testing.assert_array_equal(array[-8:], X)


def test_donation_never_writes_over_memory_that_is_shared(cpu):
    exe = cpu.compile(DOUBLE, donate=0)
    array, buffer = aligned(X), cpu.put(X)
    view = np.asarray(buffer, copy=False)
    for argument in (cpu.put(array, copy=False), buffer):
        np.testing.assert_array_equal(exe(argument)[0], 2 * X)
    np.testing.assert_array_equal([array, view], [X, X])


def test_copies_between_devices_and_memories(cpu):
    x = cpu.put(X)
    for memory in cpu.devices[2].memories:
        for copy in (cpu.put(x, memory), cpu.put(X, memory)):
            assert (copy.memory, copy.device.id, copy.nbytes) == (memory, 2, 32)
            assert cpu.put(copy, memory, copy=False) is copy
            np.testing.assert_array_equal(cpu.put(copy, cpu.devices[1]), X)
    assert address(cpu.put(x)) != address(x)
    with pytest.raises(errors.SharingError, match="another device or in another memory"):
        cpu.put(x, cpu.devices[1], copy=False)

    other = xlaplug.create_client("cpu")
    np.testing.assert_array_equal(other.compile(DOUBLE)(other.put(x))[0], 2 * X)
    with pytest.raises(errors.InvalidArgumentError, match="another client"):
        other.put(X, x.memory)


def test_a_transfer_to_a_device_goes_to_its_default_memory(cpu):
    device = cpu.devices[1]
    pinned = cpu.put(X, next(x for x in device.memories if x.kind == "pinned_host"))
    for copy in (None, True):
        moved = cpu.put(pinned, device, copy=copy)
        assert moved.memory == device.default_memory
        np.testing.assert_array_equal(moved, X)
    with pytest.raises(errors.SharingError, match="another device or in another memory"):
        cpu.put(pinned, device, copy=False)
    assert cpu.from_dlpack(pinned, copy=False) is pinned
    assert cpu.from_dlpack(pinned, copy=True).memory == pinned.memory


def test_an_exported_copy_is_made_in_the_buffers_own_memory(cpu, monkeypatch):
    pinned = cpu.put(X, next(x for x in cpu.devices[1].memories if x.kind == "pinned_host"))
    # On the CPU every memory is DLPack's device (1, 0), so a capsule does not show it.
    monkeypatch.setattr(xlaplug._native, "export_dlpack", lambda buffer, *_: buffer)
    exported = pinned.__dlpack__(copy=True)
    assert (exported is pinned, exported.memory) == (False, pinned.memory)


@pytest.mark.parametrize(
    "dtype", ["float32", "int8", "bool", "complex64", "bfloat16", "float8_e5m2"]
)
def test_dlpack_with_jax(cpu, dtype):
    values = X.reshape(2, 4).astype(getattr(ml_dtypes, dtype, dtype))
    buffer = cpu.put(values)
    theirs = jax.dlpack.from_dlpack(buffer, copy=False)
    back = cpu.from_dlpack(theirs, copy=False)
    assert theirs.unsafe_buffer_pointer() == address(buffer) == address(back)
    assert (theirs.dtype, back.dtype) == (values.dtype, values.dtype)
    np.testing.assert_array_equal(back, values)


@pytest.mark.slow  # Importing PyTorch takes seconds.
def test_dlpack_with_torch(cpu):
    torch = pytest.importorskip("torch")
    tensor = torch.arange(8, dtype=torch.bfloat16).reshape(2, 4)
    buffer = cpu.from_dlpack(tensor, copy=False)
    back = torch.from_dlpack(buffer)
    assert back.data_ptr() == address(buffer) == tensor.data_ptr()
    assert torch.equal(back, tensor)
    np.testing.assert_array_equal(cpu.from_dlpack(tensor.float().T), X.reshape(2, 4).T)
    with pytest.raises(errors.SharingError, match="resolve_neg"):
        cpu.from_dlpack(torch.tensor([1j]).conj().imag)
    with pytest.raises(errors.SharingError, match="detach"):
        cpu.from_dlpack(torch.ones(2, requires_grad=True))


@pytest.mark.parametrize("values", [X, X[0].reshape(()), X[:0]])
def test_dlpack_with_numpy(cpu, values):
    array = aligned(values)
    reference = weakref.ref(array)
    back = np.from_dlpack(cpu.from_dlpack(DLPackExporter(array), copy=False))
    np.testing.assert_array_equal(back, values, strict=True)
    assert back.ctypes.data == array.ctypes.data or not array.size
    del array, back
    assert is_freed(reference)


def test_dlpack_on_an_accelerator(cpu_library):
    class Accelerator(xlaplug.DevicePlugin):
        dlpack_device_type = 12

        def library_path(self):
            return cpu_library

    client, array = xlaplug.create_client(Accelerator()), aligned(X)
    reference = weakref.ref(array)
    buffer = client.from_dlpack(DLPackExporter(array, (12, 2)))
    assert (buffer.device.id, address(buffer)) == (2, array.ctypes.data)
    np.testing.assert_array_equal(client.compile(DOUBLE, donate=0)(buffer)[0], 2 * X)
    np.testing.assert_array_equal([array, buffer], [X, X])
    with pytest.raises(errors.SharingError, match="contiguous"):
        client.from_dlpack(DLPackExporter(array[::2], (12, 0)))
    with pytest.raises(errors.SharingError, match=r"\(2, 0\)"):
        client.from_dlpack(DLPackExporter(X, (2, 0)))
    del array, buffer
    gc.collect()
    assert is_freed(reference)


def test_dlpack_copies_and_refusals(cpu, fake):
    buffer = cpu.put(X)
    np.from_dlpack(buffer, copy=True)[:] = 0
    np.testing.assert_array_equal(buffer, X)
    on_accelerator = xlaplug.create_client(fake).put(X)
    np.testing.assert_array_equal(np.from_dlpack(on_accelerator, device="cpu"), X)
    for unshareable in (on_accelerator, cpu.put(X.astype(ml_dtypes.int4))):
        with pytest.raises(BufferError, match=r"np\.asarray"):
            np.from_dlpack(unshareable)
    with pytest.raises(errors.InvalidArgumentError, match="no __dlpack__"):
        cpu.from_dlpack([1])


def test_an_unused_capsule_frees_the_buffer(cpu):
    array = aligned(X)
    reference = weakref.ref(array)
    capsule = cpu.put(array, copy=False).__dlpack__()
    del array
    assert reference() is not None
    del capsule
    assert is_freed(reference)


@pytest.mark.parametrize(
    "function", ["Client_BufferFromHostBuffer", "LoadedExecutable_Execute", "Event_Await"]
)
def test_out_of_memory_shows_statistics_and_options(fake, monkeypatch, function):
    class Acme(xlaplug.DevicePlugin):
        allocator_defaults = {"fraction": 0.75, "pool": True}  # noqa: RUF012

        def library_path(self):
            return fake

    exe = xlaplug.create_client(Acme(), {"fraction": 0.5, "other": 1}).compile(DOUBLE)
    monkeypatch.setenv("FAKE_PJRT_FAULT", f"PJRT_{function}:8")
    with pytest.raises(errors.ResourceExhaustedError) as raised:
        np.asarray(exe(X)[0])
    assert str(raised.value).splitlines()[1:3] == [
        "Memory of device 0: bytes_in_use=7 B, bytes_limit=9 B.",
        "Allocator options: fraction=0.5 (the call), pool=True (the plugin's default).",
    ]


def test_out_of_memory_in_asynchronous_work(cpu):
    petabyte = "tensor<250000000000000xf32>"
    exe = cpu.compile(f"""
        func.func @main() -> {petabyte} {{
          %0 = stablehlo.iota dim = 0 : {petabyte}
          %1 = stablehlo.add %0, %0 : {petabyte}
          return %1 : {petabyte}
        }}""")
    with pytest.raises(errors.ResourceExhaustedError, match="cpu_device_count=4"):
        np.asarray(exe()[0])


def test_donating_a_shared_buffer_does_not_change_the_host_array(cpu):
    array = aligned(X)
    buffer = cpu.put(array, copy=False)
    np.testing.assert_array_equal(cpu.compile(DOUBLE, donate=0)(buffer)[0], 2 * X)
    np.testing.assert_array_equal(array, X)
    assert buffer.is_deleted()

"""Arrays on a GPU. Its copies are asynchronous, and the host cannot read its memory."""

import signal

import pytest

from support.processes import output_of, run_python
from support.programs import DOUBLE

pytestmark = pytest.mark.gpu

START = """
import gc, ml_dtypes
client = xlaplug.create_client("cuda", {"preallocate": False})
first = client.devices[0]
(pinned,) = [memory for memory in first.memories if memory.kind == "pinned_host"]
random = np.random.default_rng(0)

def refuses(kind, call):
    try:
        call()
    except kind as error:
        return str(error)
    raise AssertionError("It was not refused.")
"""


def test_every_dtype_arrives_though_its_source_is_overwritten_at_once():
    printed = output_of(
        START,
        """
        from xlaplug._programs.array_type import BY_XLA_NUMBER

        for name in BY_XLA_NUMBER.values():
            if name.endswith("int1") and not hasattr(ml_dtypes, name):
                continue
            dtype, sent = np.dtype(getattr(ml_dtypes, name, name)), []
            try:
                for shape in ((), (0,), (7,), (33, 65)):
                    for target in (first, pinned):
                        source = np.array(random.integers(0, 3, shape)).astype(dtype).T
                        sent.append((source.copy(), client.put(source, target)))
                        source[...] = 1
            except xlaplug.errors.UnimplementedError as error:
                assert name.startswith("float6") and "0.114" in str(error), error
                continue
            for expected, buffer in sent:
                actual = np.asarray(buffer)
                assert (actual.dtype, actual.shape) == (dtype, expected.shape), name
                assert actual.tobytes() == expected.tobytes(), (name, actual, expected)
            print(name)
        """,
    )
    assert len(printed.split()) >= 28


def test_a_copy_outlives_its_source_and_its_buffer(simulated_driver):
    simulated_driver.set(delay_ms=200)
    printed = output_of(
        START,
        """
        x = client.put(np.arange(1 << 18))
        print(x.is_ready())
        moved = client.put(x, client.devices[1])
        print(moved.is_ready())
        x.delete()
        client.put(np.zeros(1 << 18, int))
        gc.collect()
        refuses(xlaplug.errors.DeadlineExceededError, lambda: moved.block_until_ready(0.001))
        print(np.array_equal(moved, np.arange(1 << 18)))
        left_at_exit = client.put(moved, first)
        """,
    )
    assert printed.split() == ["False", "False", "True"]


def test_pinned_memory_and_no_view_of_device_memory():
    output_of(
        START,
        """
        x = random.normal(size=1000)
        on_gpu = client.put(x)
        on_host = client.put(on_gpu, pinned)
        assert (on_gpu.memory.kind, on_host.memory.kind) == ("device", "pinned_host")
        assert np.array_equal(on_host, x) and np.array_equal(client.put(on_host, first), x)
        refuses(xlaplug.errors.SharingError, lambda: np.asarray(on_gpu, copy=False))
        refuses(xlaplug.errors.SharingError, lambda: client.put(xlaplug.empty(8, "f4"), copy=False))
        assert np.array_equal(np.from_dlpack(on_gpu, device="cpu"), x)
        assert np.array_equal(client.from_dlpack(x), x)
        """,
    )


def test_copies_between_gpus(gpus):
    gpus.require(count=2)
    output_of(
        START,
        """
        x = random.integers(0, 1000, (300, 7))
        buffer = client.put(x)
        for device in [*client.devices[1:], first] * 3:
            buffer = client.put(buffer, device)
            assert buffer.device == device
        assert np.array_equal(buffer, x)
        """,
    )


def test_donation_reuses_the_memory():
    output_of(
        START,
        f"""
        exe, x = client.compile({DOUBLE!r}, donate=0), client.put(np.ones(8, np.float32))
        before = first.memory_stats()
        (y,) = exe(x)
        y.block_until_ready()
        assert first.memory_stats()["num_allocs"] == before["num_allocs"]
        assert "donated" in refuses(xlaplug.errors.FailedPreconditionError, lambda: exe(x))

        # Memory that another library can see must stay as it is.
        kept = client.put(np.ones(8, np.float32))
        export = kept.__dlpack__()
        exe(kept)[0].block_until_ready()
        assert np.asarray(kept).tolist() == [1] * 8
        """,
    )


@pytest.mark.wheels("cuda12-jax")
def test_dlpack_with_jax_shares_the_memory(gpus):
    output_of(
        START,
        """
        import jax

        for device, jaxs in zip(client.devices, jax.devices(), strict=True):
            x = random.normal(size=(64, 64)).astype(np.float32)
            theirs = jax.dlpack.from_dlpack(client.put(x, device), copy=False)
            gc.collect()
            client.put(np.zeros_like(x), device).block_until_ready()
            assert theirs.device == jaxs and np.array_equal(theirs, x)

            theirs = jax.device_put(-x, jaxs)
            ours = client.from_dlpack(theirs, copy=False)
            back = jax.dlpack.from_dlpack(ours, copy=False)
            assert back.unsafe_buffer_pointer() == theirs.unsafe_buffer_pointer()
            del theirs, back
            jax.device_put(np.zeros_like(x), jaxs).block_until_ready()
            assert ours.device == device and np.array_equal(ours, -x)
        """,
        JAX_PLATFORMS="cuda",
        XLA_PYTHON_CLIENT_PREALLOCATE="false",
    )


@pytest.mark.computed_values
def test_jax_computes_on_a_result_that_it_got_through_dlpack():
    printed = output_of(
        START,
        f"""
        import jax

        exe = client.load(client.compile({DOUBLE!r}, donate=0).serialize())
        theirs = jax.dlpack.from_dlpack(exe(np.ones(8, np.float32))[0], copy=False) + 1
        print(np.asarray(client.from_dlpack(theirs, copy=False))[0])
        """,
        JAX_PLATFORMS="cuda",
        XLA_PYTHON_CLIENT_PREALLOCATE="false",
    )
    assert printed == "3.0\n"


@pytest.mark.wheels("cuda12-jax")
def test_the_simulated_driver_faults_when_the_host_reads_device_memory(simulated_driver):
    script = """
        import ctypes, jax
        x = jax.dlpack.from_dlpack(client.put(np.ones(8, np.float32)))
        print(x.unsafe_buffer_pointer() > 0, flush=True)
        ctypes.string_at(x.unsafe_buffer_pointer(), 4)
    """
    result = run_python(START, script, JAX_PLATFORMS="cuda")
    assert (result.stdout, result.returncode) == ("True\n", -signal.SIGSEGV)


@pytest.mark.wheels("cuda12-jax")
def test_the_simulated_driver_reads_a_small_pageable_source_at_once(simulated_driver):
    """XLA frees its table of the other GPUs' addresses without waiting for the copy."""
    simulated_driver.set(delay_ms=100)
    script = """
        from ctypes import CDLL, byref, c_size_t, c_void_p, create_string_buffer
        cuda, context, memory, size = CDLL("libcuda.so.1"), c_void_p(), c_void_p(), c_size_t(4)
        cuda.cuInit(0)
        cuda.cuDevicePrimaryCtxRetain(byref(context), 0)
        cuda.cuCtxSetCurrent(context)
        cuda.cuMemAlloc_v2(byref(memory), size)
        cuda.cuMemcpyHtoDAsync_v2(memory, host := create_string_buffer(b"old"), size, None)
        host.value = b"new"
        cuda.cuMemcpyDtoH_v2(result := create_string_buffer(4), memory, size)
        print(result.value.decode())
    """
    assert output_of(script) == "old\n"

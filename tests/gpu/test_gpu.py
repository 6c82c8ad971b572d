"""What only a GPU shows. Each case has its own process, since an allocator is set up once."""

import functools
import json
import re

import pytest

import xlaplug
from support.processes import document_of, run_cli, run_python
from support.programs import program

pytestmark = pytest.mark.gpu

ARRAY_BYTES = 64 << 20


@pytest.fixture(autouse=True)
def gpu_count(machine):
    (cuda,) = [info for info in xlaplug.list_plugins() if info.name == "cuda"]
    if cuda.problem or not cuda.chips:
        pytest.skip("needs an NVIDIA GPU and the cuda or cuda13 extra")
    return cuda.chips


@functools.cache
def measure(**options):
    """The allocator's statistics with one array on the GPU, and the driver's view of its memory."""
    result = run_python(f"""
        import ctypes, json
        driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        assert driver.cuInit(0) == 0
        assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0

        def free_and_total():
            free, total = ctypes.c_size_t(), ctypes.c_size_t()
            assert driver.cuCtxSetCurrent(context) == 0
            assert driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)) == 0
            return free.value, total.value

        free_before, total = free_and_total()
        client = xlaplug.create_client("cuda", {{"visible_devices": [0], **{options}}})
        x = client.put(np.ones({ARRAY_BYTES}, np.uint8)).block_until_ready()
        assert np.asarray(x).all()
        taken = free_before - free_and_total()[0]
        stats = client.devices[0].memory_stats()
        print(json.dumps({{"stats": stats, "taken": taken, "total": total}}))
    """)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize("fraction", [0.1, 0.3])
def test_memory_fraction_sets_the_limit(fraction):
    seen = measure(memory_fraction=fraction, preallocate=False)
    assert seen["stats"]["bytes_limit"] == pytest.approx(fraction * seen["total"], rel=0.05)


def test_preallocate_takes_the_share_at_once():
    eager, lazy = (measure(memory_fraction=0.3, preallocate=on) for on in (True, False))
    assert eager["stats"]["pool_bytes"] == pytest.approx(0.3 * eager["total"], rel=0.05)
    assert eager["taken"] >= eager["stats"]["pool_bytes"]
    assert lazy["stats"]["pool_bytes"] < eager["stats"]["pool_bytes"] / 2


@pytest.mark.parametrize("allocator", ["default", "bfc"])
def test_bfc_keeps_a_pool(allocator):
    stats = measure(allocator=allocator, memory_fraction=0.3)["stats"]
    assert stats["pool_bytes"] > stats["bytes_in_use"] >= ARRAY_BYTES


def test_cuda_async_counts_bytes_but_has_no_bfc_pool():
    stats = measure(allocator="cuda_async", memory_fraction=0.3)["stats"]
    assert stats["bytes_in_use"] >= ARRAY_BYTES
    assert not stats.get("pool_bytes")


@pytest.mark.parametrize("allocator", ["platform", "address", "vmm"])
def test_direct_allocators_take_only_what_is_used(allocator):
    seen = measure(allocator=allocator, memory_fraction=0.3)
    assert ARRAY_BYTES <= seen["taken"] < 0.15 * seen["total"]


def test_one_process_sees_every_gpu_that_was_counted(gpu_count):
    info = document_of(run_cli("info", "--json"))
    assert (info["name"], len(info["devices"])) == ("cuda", gpu_count)


def test_doctor():
    result = run_cli("doctor", "cuda")
    assert result.returncode == 0, result.stdout


def test_matrix_product_and_libdevice():
    result = run_python("""
        exe = xlaplug.create_client("cuda", {"preallocate": False}).compile('''
          !T = tensor<256x256xf32>
          func.func @main(%x: !T) -> !T {
            %0 = stablehlo.dot %x, %x, precision = [HIGHEST, HIGHEST] : (!T, !T) -> !T
            %1 = stablehlo.sine %0 : !T
            return %1 : !T
          }''')
        x = np.random.default_rng(0).normal(0, 0.1, (256, 256)).astype(np.float32)
        np.testing.assert_allclose(exe(x)[0], np.sin(x @ x), atol=1e-4)
    """)
    assert result.returncode == 0, result.stderr


def test_dlpack_donation_saving_and_running_out_of_memory():
    huge = program("400000000000xf32", "%0 = stablehlo.iota dim = 0 : TYPE")
    result = run_python(
        f"""
        import jax
        client, x = xlaplug.create_client("cuda", {{"preallocate": False}}), np.ones(8, np.float32)
        exe = client.load(client.compile({program("8xf32")!r}, donate=0).serialize())
        theirs = jax.dlpack.from_dlpack(exe(x)[0], copy=False) + 1
        print(np.asarray(client.from_dlpack(theirs, copy=False))[0])
        try:
            np.asarray(client.compile({re.sub(r"%x: [^)]*", "", huge)!r})()[0])
        except xlaplug.errors.ResourceExhaustedError as error:
            print("bytes_in_use" in str(error), "preallocate=False" in str(error))
        """,
        JAX_PLATFORMS="cuda",
        XLA_PYTHON_CLIENT_PREALLOCATE="false",
    )
    assert result.stdout == "3.0\nTrue True\n", result.stderr

"""Tests how the create options affect a GPU's memory, as the driver reports it."""

import json
import re

import pytest

from support.processes import output_of, run_python
from support.programs import SUM_OF_TWO_REPLICAS

pytestmark = pytest.mark.gpu

ARRAY_BYTES = 16 << 20
# On any GPU, this share of the memory is smaller than the array.
TINY_SHARE = 0.00001

MEASURE = """
import ctypes, json
driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0

def free_and_total():
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    assert driver.cuCtxSetCurrent(context) == 0
    assert driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)) == 0
    return free.value, total.value

free, total = free_and_total()
client = xlaplug.create_client("cuda", {"visible_devices": [0], **options})
at_start = (free - free_and_total()[0]) / total
x = client.put(np.ones(array_bytes, np.uint8))
assert np.asarray(x).all()
taken = (free - free_and_total()[0]) / total
stats = client.devices[0].memory_stats()
print(json.dumps({"at_start": at_start, "taken": taken, "total": total, "stats": stats}))
"""


def measure(options, **variables):
    """Return the share of GPU memory in use after creating a client, and after its first array."""
    return json.loads(
        output_of(f"options, array_bytes = {options}, {ARRAY_BYTES}", MEASURE, **variables)
    )


def share(fraction):
    """A real driver takes some memory for the plugin's streams and kernels."""
    return pytest.approx(fraction, abs=0.04)


@pytest.mark.parametrize(
    ("options", "variables", "fraction"),
    [
        ({}, {}, 0.75),
        ({"memory_fraction": 0.3, "allocator": "bfc"}, {}, 0.3),
        ({}, {"XLA_PYTHON_CLIENT_MEM_FRACTION": ".4"}, 0.4),
        ({"memory_fraction": 0.2, "allocator": "default"}, {"PJRT_ALLOCATOR_FRACTION": 0.5}, 0.2),
    ],
)
def test_the_first_array_takes_the_whole_fraction(options, variables, fraction):
    seen = measure(options, **variables)
    assert (seen["at_start"], seen["taken"]) == (share(0), share(fraction))
    for figure in ("bytes_limit", "pool_bytes"):
        assert seen["stats"][figure] / seen["total"] == pytest.approx(fraction, abs=0.001)


@pytest.mark.parametrize(
    ("options", "variables"),
    [({"preallocate": False}, {}), ({}, {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"})],
)
def test_without_preallocation_the_fraction_is_only_a_limit(options, variables):
    seen = measure({"memory_fraction": 0.3, **options}, **variables)
    assert seen["taken"] == share(0)
    assert seen["stats"]["bytes_limit"] / seen["total"] == pytest.approx(0.3, abs=0.001)
    assert seen["stats"]["bytes_in_use"] == ARRAY_BYTES


@pytest.mark.parametrize(
    ("options", "variables"),
    [({"allocator": "cuda_async"}, {}), ({}, {"PJRT_ALLOCATOR_CUDA_ASYNC": "1"})],
)
def test_cuda_async_has_no_pool_of_its_own(options, variables):
    seen = measure({"memory_fraction": 0.3, **options}, **variables)
    assert seen["stats"]["bytes_limit"] / seen["total"] == pytest.approx(0.3, abs=0.001)
    assert seen["stats"]["bytes_in_use"] == ARRAY_BYTES
    assert "pool_bytes" not in seen["stats"]


def test_cuda_async_fills_the_drivers_pool_when_the_client_is_created(simulated_driver):
    output_of("xlaplug.create_client('cuda', {'allocator': 'cuda_async', 'memory_fraction': 0.25})")
    settings = simulated_driver.calls("cuMemPoolSetAttribute")
    assert {call.get("release_threshold") for call in settings} - {None} == {512 << 20}
    taken = simulated_driver.calls("cuMemAllocFromPoolAsync")
    assert [(call["gpu"], call["bytes"]) for call in taken] == [(0, 512 << 20), (1, 512 << 20)]


@pytest.mark.parametrize("allocator", ["platform", "vmm"])
def test_a_direct_allocator_takes_only_what_is_used(gpus, allocator):
    gpus.require(release="0.10.2")
    for seen in (
        measure({"allocator": allocator}),
        measure({}, XLA_PYTHON_CLIENT_ALLOCATOR=allocator),
    ):
        assert ARRAY_BYTES / seen["total"] <= seen["taken"] == share(0)


@pytest.mark.wheels("cuda12-new", "cuda13")
def test_the_address_allocator(gpus):
    gpus.require(release="0.12.1")
    seen = measure({"allocator": "address", "memory_fraction": TINY_SHARE})
    assert TINY_SHARE < ARRAY_BYTES / seen["total"] <= seen["taken"] == share(0)


@pytest.mark.wheels("cuda12-jax")
def test_an_unsupported_allocator_lists_the_supported_ones(simulated_driver):
    error = run_python("xlaplug.create_client('cuda', {'allocator': 'address'})").stderr
    assert re.search("UnimplementedError: .*address not supported.*'cuda_async'", error)


@pytest.mark.parametrize("allocator", ["platform", "cuda_async"])
def test_allocators_that_ignore_the_fraction(allocator):
    seen = measure({"allocator": allocator, "memory_fraction": TINY_SHARE})
    assert seen["taken"] >= ARRAY_BYTES / seen["total"] > TINY_SHARE


@pytest.mark.parametrize(
    ("options", "variables"),
    [
        ({"collective_memory_size": 96 << 20}, {}),
        ({}, {"XLA_PYTHON_CLIENT_COLLECTIVE_MEM_SIZE_MB": 96}),
    ],
)
def test_collective_memory_is_taken_on_each_gpu(simulated_driver, options, variables):
    output_of(
        f"""
        client = xlaplug.create_client("cuda", {{"preallocate": False, **{options}}})
        flags = {{"xla_gpu_enable_nccl_user_buffers": True}}
        exe = client.compile({SUM_OF_TWO_REPLICAS!r}, flags=flags)
        for y in exe.run_per_device([np.ones(8, np.float32)] * 2)[0]:
            y.block_until_ready()
        """,
        **variables,
    )
    taken = simulated_driver.calls("cuMemCreate")
    assert sorted(call["gpu"] for call in taken if call["bytes"] == 96 << 20) == [0, 1]


@pytest.mark.parametrize(
    ("options", "variables", "numbers", "opened"),
    [
        ({}, {}, [0, 1, 2, 3], {0, 1, 2, 3}),
        ({"visible_devices": [3, 1]}, {}, [1, 3], {1, 3}),
        ({}, {"XLAPLUG_CUDA_VISIBLE_DEVICES": "2"}, [2], {2}),
        ({"visible_devices": [1]}, {"CUDA_VISIBLE_DEVICES": "3,0"}, [1], {0}),
    ],
)
def test_only_the_visible_gpus_are_opened(
    machine, simulated_driver, options, variables, numbers, opened
):
    simulated_driver.install(machine, gpus=4)
    script = f"""
        client = xlaplug.create_client("cuda", {{"preallocate": False, **{options}}})
        arrays = [client.put(1, device).block_until_ready() for device in client.devices]
        print([x.device.local_hardware_id for x in arrays])
    """
    result = run_python(script, **variables)
    assert (result.stdout, result.stderr) == (f"{numbers}\n", "")
    for function in ("cuDevicePrimaryCtxRetain", "cuMemCreate"):
        assert {call["gpu"] for call in simulated_driver.calls(function)} == opened


def test_running_out_of_memory(gpus):
    # The bfc allocator would try again for ten seconds.
    message = output_of(
        """
        client = xlaplug.create_client("cuda", {"allocator": "cuda_async", "visible_devices": [0]})
        kept = client.put(np.ones(1 << 20, np.uint8))
        exe = client.compile(
            "HloModule m ENTRY e { ROOT x = f32[100000,4000000] iota(), iota_dimension=0 }"
        )
        try:
            exe()[0].block_until_ready()
        except xlaplug.errors.ResourceExhaustedError as error:
            print(error)
        assert np.asarray(kept).all()
        """,
        XLA_PYTHON_CLIENT_PREALLOCATE="false",
    )
    assert "Memory of device 0: bytes_in_use=1 MiB" in message
    assert "allocator='cuda_async' (" in message
    assert "preallocate=False (XLA_PYTHON_CLIENT_PREALLOCATE)" in message
    assert "memory_fraction=0.75 (the plugin's default)" in message


@pytest.mark.wheels("cuda12-new")
@pytest.mark.parametrize("allocator", ["default", "vmm"])
def test_allocators_that_obey_the_fraction(gpus, allocator):
    gpus.require(release="0.10.2")
    message = output_of(f"""
        options = {{"allocator": {allocator!r}, "memory_fraction": {TINY_SHARE}}}
        try:
            xlaplug.create_client("cuda", options).put(np.ones({ARRAY_BYTES}, np.uint8))
        except xlaplug.errors.ResourceExhaustedError as error:
            print(error)
    """)
    assert f"memory_fraction={TINY_SHARE} (the call)" in message
    assert ("bytes_limit=" in message) == (allocator == "default")

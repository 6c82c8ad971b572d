"""Compiling, saving, loading and launching on a GPU."""

import re

import pytest

from support.processes import output_of
from support.programs import DOUBLE, SUM_OF_TWO_REPLICAS
from support.simulated_driver import LAUNCHES

pytestmark = pytest.mark.gpu

START = f"""
client = xlaplug.create_client("cuda", {{"preallocate": False}})
double, x = {DOUBLE!r}, np.arange(8, dtype=np.float32)
"""
# This needs cuBLAS or Triton, the autotuner, and libdevice.
SINE_OF_A_SQUARE = """
    exe = client.compile('''
      !T = tensor<256x256xf32>
      func.func @main(%x: !T) -> !T {
        %0 = stablehlo.dot %x, %x, precision = [HIGHEST, HIGHEST] : (!T, !T) -> !T
        %1 = stablehlo.sine %0 : !T
        return %1 : !T
      }''')
    x = np.random.default_rng(0).normal(0, 0.1, (256, 256)).astype(np.float32)
    y = np.asarray(exe(x)[0])
"""
# The topologies that share a compute capability, and so machine code, with a GPU.
AHEAD_OF_TIME = """
    names = {"7.0": "v100", "8.0": "a100", "8.6": "a6000", "9.0": "h100", "10.0": "b200"}
    if name := names.get(client.devices[0].attributes["compute_capability"]):
        exe = client.load(xlaplug.Topology("cuda", name).compile(double).serialize())
        print(np.asarray(exe(x)[0]).tolist())
"""


def test_a_matrix_product_compiles_and_runs():
    assert output_of(START, SINE_OF_A_SQUARE, "print(y.shape, y.dtype)") == "(256, 256) float32\n"


@pytest.mark.computed_values
def test_a_matrix_product_is_right():
    output_of(START, SINE_OF_A_SQUARE, "np.testing.assert_allclose(y, np.sin(x @ x), atol=1e-4)")


def test_another_process_runs_a_saved_executable_on_its_own_gpu(simulated_driver, tmp_path):
    paths = f"saved, cache = {str(tmp_path / 'saved')!r}, {str(tmp_path / 'cache')!r}"
    output_of(START, paths, "client.compile(double, cache=cache).save(saved)")
    assert simulated_driver.calls(*LAUNCHES) == []
    output_of(
        START,
        paths,
        """
        assert client.compile(double, cache=cache).from_cache
        (y,) = client.load(saved, device=client.devices[1])(x)
        assert y.block_until_ready().device == client.devices[1]
        """,
    )
    assert [call["gpu"] for call in simulated_driver.calls(*LAUNCHES)] == [1]


def test_an_executable_made_ahead_of_time_is_launched(simulated_driver):
    assert output_of(START, AHEAD_OF_TIME)
    assert [call["gpu"] for call in simulated_driver.calls(*LAUNCHES)] == [0]


@pytest.mark.computed_values
def test_an_executable_made_ahead_of_time_is_right():
    if not (printed := output_of(START, AHEAD_OF_TIME)):
        pytest.skip("there is no topology with this GPU's compute capability")
    assert printed == f"{[2.0 * i for i in range(8)]}\n"


@pytest.mark.computed_values
def test_a_loaded_executable_that_donates_is_right():
    output_of(
        START,
        """
        exe = client.load(client.compile(double, donate=0).serialize())
        assert np.array_equal(exe(exe(client.put(x))[0])[0], 4 * x)
        """,
    )


@pytest.mark.computed_values
def test_a_sum_over_two_gpus_is_right(gpus):
    gpus.require(count=2)
    output_of(
        START,
        f"""
        (sums,) = client.compile({SUM_OF_TWO_REPLICAS!r}).run_per_device([x, 10 * x])
        assert [np.array_equal(y, 11 * x) for y in sums] == [True, True]
        """,
    )


@pytest.mark.computed_values
def test_gpus_in_another_order_gather_in_that_order(gpus):
    gpus.require(count=2)
    output_of(
        START,
        """
        program = '''HloModule gather, replica_count=2
          ENTRY main { x = f32[8] parameter(0)  ROOT y = f32[16] all-gather(x), dimensions={0} }'''
        (wholes,) = client.compile(program, devices=client.devices[1::-1]).run_per_device([x, -x])
        assert [np.array_equal(y, [*x, *-x]) for y in wholes] == [True, True]
        """,
    )


def test_a_kernel_that_fails_to_launch_is_an_error(simulated_driver):
    simulated_driver.fail(**dict.fromkeys(LAUNCHES, 700))
    printed = output_of(
        START,
        """
        try:
            np.asarray(client.compile(double)(x)[0])
        except xlaplug.Error as error:
            print(error)
        """,
    )
    assert re.search("launch.*CUDA_ERROR_ILLEGAL_ADDRESS", printed)

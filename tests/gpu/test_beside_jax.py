"""JAX and xlaplug in one process share the plugin, whose first client fixes the GPUs."""

import sys

import pytest

from support.jobs import script
from support.processes import run_python

pytestmark = [pytest.mark.gpu, pytest.mark.wheels("cuda12-jax")]

ON_THE_GPU = {"JAX_PLATFORMS": "cuda", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
JAX = """
import jax, numpy as np
jax.jit(abs).lower(np.ones(4))
(theirs,) = jax.device_put(np.ones(4)).block_until_ready().devices()
"""
XLAPLUG = """
import numpy as np, xlaplug
client = xlaplug.create_client("cuda")
ours = client.put(np.ones(4)).block_until_ready().device
"""
ORDERS = {"JAX first": (JAX, XLAPLUG), "xlaplug first": (XLAPLUG, JAX)}
REPORT = """
import os
own = (client.process_index, ours.local_hardware_id, theirs.local_hardware_id, os.getpid())
os.write(1, b"rank %d uses %d and %d in %d\\n" % own)
"""


@pytest.mark.parametrize("order", ORDERS)
def test_one_process_has_every_gpu_in_both(gpus, order):
    counts = "print(len(client.devices), jax.device_count())"
    result = run_python(*ORDERS[order], counts, bare=True, **ON_THE_GPU)
    assert result.stdout == f"{gpus.count} {gpus.count}\n", result.stderr


def assert_each_used_only_its_gpu(process, driver):
    assert process.end() == 0, process.out + process.err
    used = {(x["gpu"], x["pid"]) for x in driver.calls("cuDevicePrimaryCtxRetain", "cuMemCreate")}
    assert sorted(gpu for gpu, _ in used) == [0, 1]
    for gpu, pid in used:
        assert f"rank {gpu} uses {gpu} and {gpu} in {pid}\n" in process.out


@pytest.mark.parametrize("order", ORDERS)
def test_each_rank_uses_only_its_gpu_under_launch(job, simulated_driver, order):
    code = "\n".join((*ORDERS[order], REPORT))
    launch = job.launch("-n", 2, "--", sys.executable, "-c", code, **ON_THE_GPU)
    assert_each_used_only_its_gpu(launch, simulated_driver)


@pytest.mark.cluster
def test_each_rank_uses_only_its_gpu_under_torchrun(torchrun, simulated_driver, tmp_path):
    (path := tmp_path / "job.py").write_text(script(JAX, XLAPLUG, REPORT))
    assert_each_used_only_its_gpu(torchrun(path, **ON_THE_GPU), simulated_driver)


def test_a_client_that_jax_has_given_other_gpus_is_refused(gpus):
    gpus.require(count=2)
    mine = "xlaplug.create_client('cuda', {'visible_devices': [1]})"
    error = run_python(JAX, mine, **ON_THE_GPU).stderr
    assert "FailedPreconditionError" in error
    assert f"visible_devices is [1], but the client got the GPUs {[*range(gpus.count)]}" in error

    cure = error.rpartition("start JAX with ")[2].partition(").")[0] + ")"
    result = run_python(
        "import jax", cure, JAX, f"print({mine}.devices[0].local_hardware_id)", **ON_THE_GPU
    )
    assert result.stdout == "1\n", result.stderr


def test_a_client_that_jax_has_left_fewer_gpus_warns(gpus):
    gpus.require(count=2)
    narrow = "import jax; jax.config.update('jax_cuda_visible_devices', '1')"
    result = run_python(narrow, JAX, XLAPLUG, **ON_THE_GPU)
    assert result.returncode == 0, result.stderr
    assert f"CUDA shows {gpus.count} GPUs, but the client got only the GPUs [1]" in result.stderr


def test_a_launched_program_that_chooses_its_own_gpus_keeps_them(job, simulated_driver, machine):
    simulated_driver.install(machine, gpus=4)
    code = """if True:
        import os
        os.environ["CUDA_VISIBLE_DEVICES"] = ["0,1", "2,3"][int(os.environ["RANK"])]
        import jax
        print(jax.device_count(), "GPUs")
    """
    launch = job.launch("-n", 2, "--", sys.executable, "-c", code, **ON_THE_GPU)
    assert launch.succeeds().count("2 GPUs") == 2


JOIN = """
import jax, xlaplug.jax
xlaplug.jax.initialize_distributed()
say(len(jax.local_devices()), "of", jax.device_count())
"""
MIG = {"CUDA_VISIBLE_DEVICES": "MIG-0,MIG-1"}
START_CUDA = "import ctypes; ctypes.CDLL('libcuda.so.1').cuInit(0)"


@pytest.mark.parametrize(
    "variables", [MIG, {"XLA_PYTHON_CLIENT_MEM_FRACTION": 1.5}], ids=["MIG", "an unfit option"]
)
def test_the_ranks_of_a_jax_job_have_a_gpu_each(job, simulated_driver, variables):
    ranks = job.ranks_on_one_host(2, JOIN, **ON_THE_GPU, **variables, TF_CPP_MIN_LOG_LEVEL=2)
    assert [process.succeeds() for process in ranks] == ["1 of 2\n"] * 2
    opened = {(x["pid"], x["gpu"]) for x in simulated_driver.calls("cuDevicePrimaryCtxRetain")}
    assert opened == {(process.popen.pid, rank) for rank, process in enumerate(ranks)}


def test_a_jax_rank_that_has_no_gpu_does_not_take_the_others(job, simulated_driver):
    variables = {"RANK": 2, "LOCAL_RANK": 2, "WORLD_SIZE": 3, "LOCAL_WORLD_SIZE": 3}
    assert "no supported devices" in run_python(JAX, **ON_THE_GPU, **variables).stderr
    assert simulated_driver.calls("cuDevicePrimaryCtxRetain") == []


def test_jax_ranks_do_not_silently_share_a_mig_instance(job, simulated_driver):
    for process in job.ranks_on_one_host(2, START_CUDA, JOIN, **ON_THE_GPU, **MIG):
        assert "Cannot limit JAX to" in process.raises("FailedPreconditionError")
    for process in job.ranks_on_one_host(2, START_CUDA, JAX, **ON_THE_GPU, **MIG):
        assert process.end() == 0
        assert "RuntimeWarning: Cannot limit JAX to" in process.err

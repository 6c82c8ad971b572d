"""Variables that choose GPUs, set up the allocator or place ranks, and their printed fixes."""

import os

import pytest

from support.environments import paste
from support.processes import document_of, run_cli

pytestmark = pytest.mark.vendor


JOB = "WORLD_SIZE=2 RANK=0 LOCAL_RANK=0 LOCAL_WORLD_SIZE=2 "


SRUN = "SLURM_PROCID=0 SLURM_STEP_ID=0 SLURM_NTASKS=2 SLURM_LOCALID=0 SLURM_STEP_NODELIST=a "


@pytest.mark.parametrize(
    ("stated", "name", "words"),
    [
        ("CUDA_VISIBLE_DEVICES=", "gpus-hidden", "hides all 2"),
        ("CUDA_VISIBLE_DEVICES=2", "gpus-hidden", "hides all 2"),
        ("CUDA_VISIBLE_DEVICES=0,7,1", "gpus-hidden", "'7' does not match"),
        ("CUDA_VISIBLE_DEVICE=0", "setting-misspelled", "like CUDA_VISIBLE_DEVICES"),
        ("JAX_LOCAL_DEVICE_IDS=0,2", "setting-unfit", "only 0, 1"),
        ("CUDA_DEVICE_ORDER=PCI", "setting-unfit", "PCI_BUS_ID"),
        ("GPU_NUM_DEVICES=4", "setting-unfit", "GPU_NUM_DEVICES"),
        ("XLA_PYTHON_CLIENT_MEM_FRACTION=80", "setting-unfit", "more than all"),
        ("XLA_CLIENT_MEM_FRACTION=80%", "setting-unfit", "JAX cannot read"),
        ("XLA_CLIENT_MEM_FRACTION=half", "setting-malformed", "XLA_CLIENT_MEM_FRACTION"),
        ("XLA_PYTHON_CLIENT_ALLOCATOR=jemalloc", "setting-malformed", "one of default"),
        ("XLA_PYTHON_CLIENT_PREALLOCATE=FALSE", "setting-malformed", "treats as true"),
        (
            "XLA_CLIENT_MEM_FRACTION=.5 XLA_PYTHON_CLIENT_MEM_FRACTION=.6",
            "settings-contradict",
            "both",
        ),
        (
            "PJRT_ALLOCATOR_CUDA_ASYNC=1 XLA_PYTHON_CLIENT_ALLOCATOR=bfc",
            "settings-contradict",
            "bfc",
        ),
        ("JAX_PJRT_CLIENT_CREATE_OPTIONS=ml_framework_name:x", "option-refused", "memory_fraction"),
        ("XLAPLUG_CUDA_LANES=4", "plugin-misconfigured", "Its options are allocator"),
        ("JAX_PLATFORMS=cpu", "jax-forced-to-cpu", "JAX_PLATFORMS"),
        (JOB + "CUDA_VISIBLE_DEVICES=0", "ranks-clash", "local rank 1: GPU 0"),
        (JOB + "XLAPLUG_CUDA_VISIBLE_DEVICES=0", "ranks-clash", "local rank 1: GPU 0"),
        ("WORLD_SIZE=2 RANK=0", "ranks-clash", "they have no local ranks"),
        (SRUN + "CUDA_VISIBLE_DEVICES=0", "ranks-clash", "rank 1: index 1, which does not exist"),
    ],
)
def test_a_setting_and_its_printed_fix(gpu, job, stated, name, words):
    paste(f"export {stated} XLA_COORDINATOR_PORT={job.port}")
    gpu.cure(gpu.examine().only(name, words))


def test_more_ranks_than_gpus(gpu, job):
    paste(f"export LOCAL_RANK=2 LOCAL_WORLD_SIZE=3 XLA_COORDINATOR_PORT={job.port}")
    report = gpu.examine()
    report.only("ranks-clash", "local rank 1: GPU 1\n  local rank 2: none")
    assert report["plugin-misconfigured"].caused_by == "ranks-clash"


@pytest.mark.parametrize("scheduler", ["", SRUN], ids=["alone", "under Slurm"])
def test_a_rank_that_launch_gave_its_own_mig_instance(gpu, job, scheduler):
    paste(f"export {scheduler} CUDA_VISIBLE_DEVICES=MIG-0,MIG-1")
    arguments = ("--plugin", "cuda", "--port", str(job.port), "--dry-run", "--json")
    plan = document_of(run_cli("launch", *arguments, PYTHONPATH=gpu.site))
    os.environ.update(plan["ranks"][0]["variables"])
    assert (os.environ["CUDA_VISIBLE_DEVICES"], os.environ["WORLD_SIZE"]) == ("MIG-0", "2")
    assert gpu.examine().faults == []


def test_ranks_of_another_launcher_with_one_mig_instance(gpu, job):
    paste(f"export {JOB} CUDA_VISIBLE_DEVICES=MIG-0 XLA_COORDINATOR_PORT={job.port}")
    assert "list 2 MIG instances" in gpu.examine().only("ranks-clash", "rank 1: GPU MIG-0").fix
    os.environ["CUDA_VISIBLE_DEVICES"] = "MIG-0,MIG-1"
    assert gpu.examine().faults == []


def test_unified_memory_under_wsl(gpu, machine):
    machine.file("dev/dxg")
    os.environ.update(TF_FORCE_UNIFIED_MEMORY="1", XLA_PYTHON_CLIENT_MEM_FRACTION="4.0")
    command = gpu.examine()["setting-unfit"].command
    assert command == "unset TF_FORCE_UNIFIED_MEMORY XLA_PYTHON_CLIENT_MEM_FRACTION"

"""Each rank gets its own MIG instance. The fake stands in for the CUDA library."""

import os
import sys

import pytest

import xlaplug
from support.processes import document_of, run_cli, run_python
from xlaplug import errors

INSTANCES = ["MIG-c788-Aa", "MIG-405b-Bb", "MIG-GPU-ab0cd-0000/7/0"]
LISTED = ",".join(INSTANCES)


@pytest.fixture(autouse=True)
def one_gpu(machine, site, fake):
    machine.gpus(1)
    site.library("jax_plugins/xla_cuda12/xla_cuda_plugin.so", fake)


def as_rank(rank, size=3):
    return dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank)) | dict.fromkeys(
        ("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(size)
    )


def test_a_dry_run_gives_each_rank_its_instance():
    result = run_cli(
        "launch", "--plugin", "cuda", "--dry-run", "--json", CUDA_VISIBLE_DEVICES=LISTED
    )
    ranks = document_of(result)["ranks"]
    assert [rank["variables"]["CUDA_VISIBLE_DEVICES"] for rank in ranks] == INSTANCES
    assert [rank["device"] for rank in ranks] == INSTANCES
    assert [rank["options"]["visible_devices"] for rank in ranks] == [[0]] * 3


def test_launch_gives_each_rank_its_instance():
    code = (
        "import os, xlaplug; before = os.environ['CUDA_VISIBLE_DEVICES']; "
        "print(before, xlaplug.create_client().create_options['visible_devices'])"
    )
    arguments = ("launch", "--plugin", "cuda", "-n", "2", "--", sys.executable, "-c", code)
    result = run_cli(*arguments, CUDA_VISIBLE_DEVICES=LISTED)
    expected = [f"[rank {rank}] {INSTANCES[rank]} [0]" for rank in range(2)]
    assert sorted(result.stdout.splitlines()) == expected, result.stderr


@pytest.mark.parametrize(
    ("listed", "size", "kept", "devices"),
    [
        (LISTED, 3, INSTANCES[1], [0]),
        (" mig-a , mig-b ,", 2, "mig-b", [0]),
        ("MIG-a,1", 2, "1", [0]),
        ("MIG-b", 2, "MIG-b", [0]),
        ("GPU-a,GPU-b", 2, "GPU-a,GPU-b", [1]),
    ],
)
def test_create_client_selects_the_instance_under_another_launcher(listed, size, kept, devices):
    os.environ.update(as_rank(1, size), CUDA_VISIBLE_DEVICES=listed)
    cuda = xlaplug.get_plugin("cuda")
    for _ in range(2):
        cuda.configure_process(xlaplug.World.from_env())
        assert os.environ["CUDA_VISIBLE_DEVICES"] == kept
        assert cuda.client_create_options()["visible_devices"] == devices


def test_the_only_process_of_a_host_keeps_the_list():
    os.environ.update(RANK="1", WORLD_SIZE="2", CUDA_VISIBLE_DEVICES=LISTED)
    xlaplug.get_plugin("cuda").configure_process(xlaplug.World.from_env())
    assert os.environ["CUDA_VISIBLE_DEVICES"] == LISTED


def test_more_ranks_than_instances():
    os.environ.update(as_rank(3, 4), CUDA_VISIBLE_DEVICES=LISTED)
    with pytest.raises(
        errors.InvalidArgumentError, match=r"none for local rank 3.*at most 3"
    ) as raised:
        xlaplug.create_client("cuda")
    assert raised.value.variable == "CUDA_VISIBLE_DEVICES"


@pytest.mark.vendor
@pytest.mark.parametrize(
    ("shown", "told"),
    [
        (0, "MIG-2 [0]"),
        (3, "MIG-0,MIG-1,MIG-2 [2]"),
        (1, "start this rank with CUDA_VISIBLE_DEVICES=MIG-2."),
    ],
    ids=["loaded", "started with all", "started with one"],
)
def test_a_driver_that_has_already_started(simulated_driver, shown, told):
    simulated_driver.set(gpus=3, mig_instances=shown)
    os.environ.update(as_rank(2), CUDA_VISIBLE_DEVICES="MIG-0,MIG-1,MIG-2")
    result = run_python(f"""
        import ctypes, os
        driver = ctypes.CDLL({str(simulated_driver.driver / "libcuda.so.1")!r})
        if {shown}:
            assert driver.cuInit(0) == 0
        cuda = xlaplug.get_plugin("cuda")
        try:
            cuda.configure_multiprocess(2, 3)
        except xlaplug.errors.FailedPreconditionError as error:
            print(error)
        else:
            devices = cuda.client_create_options()["visible_devices"]
            print(os.environ["CUDA_VISIBLE_DEVICES"], devices)
    """)
    assert result.stdout.strip().endswith(told), result.stderr

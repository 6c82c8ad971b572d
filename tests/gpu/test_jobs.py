"""Jobs whose ranks each have a GPU, and whose plugins meet through the coordinator."""

import json
import os
import re
import sys
from pathlib import Path

import pytest

from support.manual import ROOT
from support.processes import output_of
from support.programs import DOUBLE, SUM_OF_TWO_REPLICAS
from support.simulated_driver import LAUNCHES

pytestmark = pytest.mark.gpu

JOB = Path(__file__).with_name("job.py")
TRAIN = ROOT / "docs/examples/train.py"
START = f"""
import numpy as np
client = xlaplug.create_client("cuda", {{"preallocate": False}})
double, total, x = {DOUBLE!r}, {SUM_OF_TWO_REPLICAS!r}, np.ones(8, np.float32)
"""


@pytest.fixture(autouse=True)
def two_gpus(gpus):
    gpus.require(count=2)
    if not gpus.are_simulated:
        # Some wheels log an error for a GPU that lacks NVLink, and these tests expect silence.
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"


def reports_of(process):
    assert process.end() == 0, process.out + process.err
    found = sorted(map(json.loads, re.findall("{.*}", process.out)), key=lambda x: x["rank"])
    for rank, own in zip((0, 1), found, strict=True):
        assert (own["rank"], own["gpus"], own["ranks_of_all_devices"]) == (rank, [rank], [0, 1])
        assert own["assignment"] == [[0, 0, 0], [1, 1, 0]]
    return found


def assert_each_used_its_gpu(found, driver):
    for rank, own in enumerate(found):

        def calls(name, pid=own["pid"]):
            return [call for call in driver.calls(name) if call["pid"] == pid]

        assert {call["gpu"] for call in calls("cuDevicePrimaryCtxRetain")} == {rank}
        assert [(x["gpu"], x["bytes"]) for x in calls("cuMemCreate")] == [(rank, 512 << 20)]
        # Rank 1 can have this id only from the coordinator's store.
        (joined,) = calls("ncclCommInitRankConfig")
        assert (joined["rank"], joined["size"], joined["id_from_pid"]) == (rank, 2, found[0]["pid"])
        assert [call["count"] for call in calls("ncclAllReduce")] == [8]


def test_a_program_spans_two_ranks_under_launch(job, simulated_driver):
    launch = job.launch("-n", 2, "--", sys.executable, JOB)
    assert_each_used_its_gpu(reports_of(launch), simulated_driver)
    assert launch.err == ""


@pytest.mark.computed_values
def test_the_sum_over_two_ranks_is_right(job):
    found = reports_of(job.launch("-n", 2, "--", sys.executable, JOB))
    assert [own["total"] for own in found] == [[3] * 8] * 2


@pytest.mark.cluster
@pytest.mark.wheels("cuda13")
def test_a_program_spans_two_ranks_under_torchrun(torchrun, simulated_driver):
    assert_each_used_its_gpu(reports_of(torchrun(JOB)), simulated_driver)


@pytest.mark.wheels("cuda12-jax", "cuda13")
def test_the_plugin_follows_the_assignment(job, simulated_driver, machine):
    simulated_driver.install(machine, gpus=4)
    code = """
        import numpy as np
        options = {"preallocate": False, "visible_devices": [2 * rank, 2 * rank + 1]}
        client = xlaplug.create_client("cuda", options)
        a, b, c, d = client.all_devices
        assert client.devices == [[a, b], [c, d]][rank]
        program = '''
          HloModule sum, replica_count=2, num_partitions=2
          add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
          ENTRY main {
            x = f32[8] parameter(0), sharding={manual}
            ROOT y = f32[8] all-reduce(x), replica_groups={{0,1}}, to_apply=add, sharding={manual}
          }'''
        exe = client.compile(program, devices=order)
        say(rank, os.getpid(), [exe.assignment[device] for device in (a, b, c, d)])
        for y in exe.run_per_device([np.ones(8, np.float32)] * 2)[0]:
            y.block_until_ready()
    """
    for order, places, first in (
        ("None", [(0, 0), (0, 1), (1, 0), (1, 1)], 0),
        ("[d, c, b, a]", [(1, 1), (1, 0), (0, 1), (0, 0)], 1),
    ):
        ranks = job.ranks_on_one_host(
            2, code.replace("=order", f"={order}"), TF_CPP_MIN_LOG_LEVEL=3
        )
        for rank, process in enumerate(ranks):
            assert process.succeeds() == f"{rank} {process.popen.pid} {places}\n"
            # Each partition's sum is over the replicas, and so over one GPU of each process.
            joined = simulated_driver.calls("ncclCommInitRankConfig")
            own = [(x["size"], x["rank"]) for x in joined if x["pid"] == process.popen.pid]
            assert own == [(2, int(rank != first))] * 2


@pytest.mark.wheels("cuda13")
def test_round_robin_ranks(job, simulated_driver, machine):
    simulated_driver.install(machine, gpus=4)
    code = f"""
        import numpy as np
        options = {{"preallocate": False, "partition_index": rank % 2}}
        client = xlaplug.create_client("cuda", options)
        exe = client.compile({SUM_OF_TWO_REPLICAS.replace("count=2", "count=4")!r})
        exe(np.ones(8, np.float32))[0].block_until_ready()
        say([x.process_index for x in client.all_devices], exe.assignment[client.devices[0]])
    """
    for process, replica in zip(job.ranks_on_one_host(4, code), (0, 2, 1, 3), strict=True):
        assert process.succeeds() == f"[0, 2, 1, 3] ({replica}, 0)\n"
        joined = simulated_driver.calls("ncclCommInitRankConfig")
        assert [x["rank"] for x in joined if x["pid"] == process.popen.pid] == [replica]


@pytest.mark.wheels("cuda12-new")
def test_spawn_assigns_mig_instances_although_its_caller_uses_one(simulated_driver):
    code = """
        def own(rank):
            xlaplug.create_client("cuda")
            return os.environ["CUDA_VISIBLE_DEVICES"], os.getpid()

        xlaplug.create_client("cuda")
        print(json.dumps(xlaplug.spawn(own)))
    """
    ranks = json.loads(output_of("import json", code, CUDA_VISIBLE_DEVICES="MIG-0,MIG-1"))
    opened = {x["pid"]: x["gpu"] for x in simulated_driver.calls("cuDevicePrimaryCtxRetain")}
    assert [(shown, opened[pid]) for shown, pid in ranks] == [("MIG-0", 0), ("MIG-1", 1)]


@pytest.mark.wheels("cuda12-new")
def test_local_work_stays_on_the_ranks_gpu(job, simulated_driver):
    code = """
        (other,) = set(client.all_devices) - set(client.devices)
        ahead = xlaplug.Topology("cuda", "h100").compile(double).serialize()
        for exe in (client.compile(double), client.load(ahead)):
            assert exe.assignment == {client.devices[0]: (0, 0)}
            exe(x)[0].block_until_ready()
        for misuse in (
            lambda: client.put(x, other),
            lambda: client.compile(double, device=other),
            lambda: client.compile(double, devices=[other]),
            lambda: xlaplug.spmd.Mesh(client, devices=[other]).put(x).__array__(),
            lambda: client.compile(double, replicas=3),
        ):
            try:
                misuse()
            except xlaplug.Error as error:
                say(error)
    """
    for rank, process in enumerate(job.ranks_on_one_host(2, "import xlaplug.spmd", START, code)):
        put, device, devices, mesh, too_many = process.succeeds().splitlines()
        assert all(f"belongs to process {1 - rank}" in x for x in (put, device))
        assert "This array is in other processes" in mesh
        assert "none of them is in this process" in devices
        assert re.search("needs 3 device.* 2", too_many)
        launches = simulated_driver.calls(*LAUNCHES)
        assert [x["gpu"] for x in launches if x["pid"] == process.popen.pid] == [rank] * 2


@pytest.mark.wheels("cuda12-jax")
def test_a_program_that_only_rank_0_has_cached(job, tmp_path):
    code = """
        exe = client.compile('''
          HloModule step, replica_count=2
          add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
          ENTRY main {
            x = f32[32,32] parameter(0)
            y = f32[32,32] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
            ROOT z = f32[32,32] all-reduce(y), to_apply=add
          }''', cache=os.environ["CACHE"] if rank == 0 else False)
        exe(np.ones((32, 32), np.float32))[0].block_until_ready()
        say(exe.from_cache)
    """
    for expected in (["False\n", "False\n"], ["True\n", "False\n"]):
        ranks = job.ranks_on_one_host(2, START, code, CACHE=tmp_path)
        assert [process.succeeds() for process in ranks] == expected


@pytest.mark.wheels("cuda12-jax")
def test_the_ranks_use_the_same_run_ids(job, simulated_driver):
    code = """
        if rank:
            client.compile(double)(x)
        exe = client.compile(total)
        for _ in range(2):
            exe(x)[0].block_until_ready()
    """
    logs = {"TF_CPP_MIN_LOG_LEVEL": 0, "TF_CPP_VMODULE": "pjrt_stream_executor_client=3"}
    numbers = []
    for process in job.ranks_on_one_host(2, START, code, **logs):
        assert process.end() == 0, process.err
        numbers.append(re.findall(r"launch id for sum: (\d+)", process.err))
    first, second = map(int, numbers[0])
    assert numbers[0] == numbers[1] and 0 < first == second - 1


def train(job, checkpoint):
    command = (sys.executable, TRAIN, "--steps", 20, "--checkpoint", checkpoint)
    launch = job.launch("-n", 2, "--plugin", "cuda", "--", *command)
    assert launch.end() == 0, launch.out + launch.err
    return float(re.fullmatch(r"\[rank 0\] step 20: loss (.*)\n", launch.out)[1])


@pytest.mark.slow
@pytest.mark.wheels("cuda12-jax", "cuda13")
def test_the_manuals_training_runs_on_a_mesh_of_two_ranks(job, simulated_driver, tmp_path):
    train(job, tmp_path / "checkpoint.npz")
    joined = simulated_driver.calls("ncclCommInitRankConfig")
    assert sorted((x["size"], x["rank"]) for x in joined) == [(2, 0), (2, 1)]
    for rank in joined:
        sums = [x for x in simulated_driver.calls("ncclAllReduce") if x["pid"] == rank["pid"]]
        assert len(sums) >= 20


@pytest.mark.computed_values
def test_the_manuals_training_has_the_cpus_loss(job, tmp_path):
    # A GPU may multiply in TensorFloat-32.
    assert train(job, tmp_path / "checkpoint.npz") == pytest.approx(0.1816, rel=0.02)


@pytest.mark.wheels("cuda13")
def test_a_mesh_compares_programs_and_moves_arrays_between_ranks(job, simulated_driver):
    code = """
        from xlaplug import spmd
        mesh = spmd.Mesh(client, x=2, devices=client.all_devices)
        y = mesh.put(x, "x")
        try:
            spmd.all_reduce(y, op=("sum", "prod")[rank])
        except errors.FailedPreconditionError as error:
            say(error.summary.count("about to compile all-reduce"))
        for collective in (spmd.all_reduce, spmd.all_gather, spmd.reduce_scatter):
            collective(y).block_until_ready()
        say(["constrain_layout=true" in each.optimized_program() for each in mesh.programs])
        say(list(mesh[1].put(mesh[0].put(x)).block_until_ready().shards))
    """
    for rank, process in enumerate(job.ranks_on_one_host(2, START, code, TF_CPP_MIN_LOG_LEVEL=3)):
        assert process.succeeds() == f"2\n[True, True, True]\n{[1] * rank}\n"
    assert [len(simulated_driver.calls(name)) for name in ("ncclSend", "ncclRecv")] == [1, 1]

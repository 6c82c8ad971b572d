"""Meshes that span the processes of a job, on the jaxlib plugin."""

import json
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import psutil
import pytest

import xlaplug
from support.jobs import PATIENCE
from support.programs import SUM_OF_TWO_REPLICAS
from support.spanning import QUIET, START

WORK = Path(__file__).with_name("spanning_work.py")
PARTS = "collectives reductions programs constants placement pipeline random_arrays"


@cache
def digests_of_one_process():
    command = [sys.executable, WORK, *PARTS.split()]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


@pytest.mark.parametrize("size", [2, pytest.param(4, marks=pytest.mark.slow)])
def test_each_shard_has_the_bits_that_one_process_gives(job, size):
    expected = digests_of_one_process()
    launch = job.launch("-n", size, "--", sys.executable, WORK, *PARTS.split(), **QUIET)
    assert launch.popen.wait(5 * PATIENCE) == 0, launch.err
    shares = [json.loads(x) for x in re.findall("{.*}", launch.succeeds())]
    assert {name: digest for share in shares for name, digest in share.items()} == expected
    assert sum(map(len, shares)) == len(expected) > 300


def test_a_client_spans_the_job_and_listens_on_loopback(job):
    code = f"""
        say([device.process_index for device in client.all_devices], mesh.ranks)
        total = spmd.all_reduce(x)
        exe = client.compile({SUM_OF_TWO_REPLICAS!r})
        ones = np.full(8, rank + 1, np.float32)
        loaded = client.load(exe.serialize())
        say(float(total), np.asarray(exe(ones)[0])[0], np.asarray(loaded(ones)[0])[0])
        say(["constrain_layout=true" in each.optimized_program() for each in mesh.programs])
        say("done"), input()
    """
    ranks = job.ranks(2, START, code)
    for process in ranks:
        process.hear("done")
        uses = process.handle.net_connections("inet")
        assert {x.laddr.ip for x in uses if x.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    for rank, process in enumerate(ranks):
        process.go_on()
        assert process.succeeds() == f"[0, 1] [{rank}]\n3.0 3.0 3.0\n[True]\ndone\n"


def test_two_clients_and_jax_itself_share_a_job(job):
    code = """
        import jax, xlaplug.jax
        xlaplug.jax.initialize_distributed()
        second = xlaplug.create_client("jaxlib", {"cpu_device_count": 2})
        wide = spmd.Mesh(second, x=4, devices=second.all_devices)
        own = spmd.Mesh(second, x=2)
        sums = [spmd.all_reduce(each.put(np.ones(each.size), "x")) for each in (wide, mesh, own)]
        say(jax.device_count(), *map(float, sums))
    """
    for process in job.ranks(2, START, code, JAX_PLATFORMS="cpu"):
        assert process.succeeds() == "2 4.0 2.0 2.0\n"


def test_jax_spans_the_job_through_the_plugin(job):
    code = """
        import jax, numpy as np
        mesh = jax.sharding.Mesh(jax.devices(), "x")
        x = jax.device_put(np.array([1.0, 2.0]), jax.NamedSharding(mesh, jax.P("x")))
        say(jax.process_index(), jax.process_count(), jax.jit(lambda x: x.sum())(x))
    """
    # JAX logs a warning if the coordinator ends while it watches the other processes.
    for rank, process in enumerate(job.ranks(2, code, JAX_PLATFORMS="jaxlib", **QUIET)):
        assert process.succeeds() == f"{rank} 2 3.0\n"


@pytest.mark.cluster
@pytest.mark.slow
def test_pytorchs_store_can_connect_the_job(job):
    start = START.replace('"jaxlib")', '"jaxlib", store=store)')
    store = f"""
        from torch.distributed import TCPStore
        store = TCPStore("127.0.0.1", {job.port}, 2, rank == 0)
    """
    code = """
        say(float(spmd.all_reduce(x)), Coordinator.current())
        store.set(f"done{rank}", ""), store.wait(["done1"])
    """
    for process in job.ranks(2, store, start, code):
        assert process.succeeds() == "3.0 None\n"


def test_reading_remote_shards_says_how_to_gather_them(job):
    code = """
        attempt(lambda: np.asarray(x))
        attempt(lambda: np.asarray(mesh[1 - rank].put(1)))
        say(np.asarray(x.mesh.put(x)), np.asarray(x.shards[rank]))
    """
    for rank, process in enumerate(job.ranks(2, START, code, **QUIET)):
        part, whole, gathered = process.succeeds().splitlines()
        assert re.match("FailedPreconditionError .Part of this array is in other processes", part)
        assert "array.mesh.put(array) in every process" in part
        assert "This array is in other processes" in whole
        assert gathered == f"[1. 2.] [{rank + 1}.]"


def test_a_reduction_that_only_ends_in_a_sum_is_not_run_as_one(job):
    code = """
        import jax
        axes = jax.sharding.AbstractMesh((2,), ("x",), (jax.sharding.AxisType.Auto,))
        split, whole = (jax.NamedSharding(axes, spec) for spec in (jax.P("x"), jax.P()))
        function = lambda x: jax.lax.reduce(x, 0.0, lambda a, b: a + b + a * b, (0,))
        traced = jax.jit(function, in_shardings=split, out_shardings=whole).trace(np.ones(2, "f"))
        attempt(lambda: mesh.compile(traced.lower(lowering_platforms=("cpu",)).as_text()))
    """
    for process in job.ranks(2, START, code, **QUIET):
        assert "Unsupported reduction computation" in process.succeeds()


def test_an_executable_that_was_saved_outside_a_job_meets_a_compiled_one(job, tmp_path):
    xlaplug.create_client("jaxlib").compile(SUM_OF_TWO_REPLICAS).save(tmp_path / "sum")
    code = f"""
        exe = client.compile({SUM_OF_TWO_REPLICAS!r}) if rank else client.load(os.environ["SAVED"])
        again = client.load(exe.serialize()) if rank else exe
        say([int(np.sum(each(np.ones(8, np.float32))[0])) for each in (exe, again)])
    """
    for process in job.ranks(2, START, code, SAVED=tmp_path / "sum"):
        assert process.succeeds() == "[16, 16]\n"


def test_a_client_that_is_dropped_frees_its_threads_and_sockets(job):
    code = """
        import gc, psutil
        def use():
            client = xlaplug.create_client("jaxlib")
            spmd.all_reduce(spmd.Mesh(client, x=2, devices=client.all_devices).put(1))
        counts = []
        for _ in range(8):
            use(), gc.collect()
            counts.append(psutil.Process().num_fds() + psutil.Process().num_threads())
        say(min(counts[-2:]) - counts[1])
    """
    for process in job.ranks(2, START, code):
        assert int(process.succeeds()) < 12


def test_a_mesh_without_the_jobs_devices_says_how_to_span(job):
    for process in job.ranks(2, START, "spmd.Mesh(client, x=2)"):
        assert "pass devices=client.all_devices" in process.raises("InvalidArgumentError", None)


def test_comparing_calls_leaves_nothing_in_the_store(job):
    code = """
        coordinator = Coordinator.current()
        def count():
            coordinator.barrier()
            keys = coordinator._share_client()[0].key_value_dir_get_bytes("xlaplug")
            coordinator.barrier()
            return sum("mesh" in key for key, _ in keys)
        before = count()
        for step in range(20):
            mesh.put(step)
        say(before > 0, count() - before)
    """
    for process in job.ranks(2, START, code):
        assert process.succeeds() == "True 0\n"

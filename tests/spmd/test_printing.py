"""Sharded arrays print as buffers do, and never wait for another process to print too."""

import numpy as np
import pytest

from support.spanning import START
from xlaplug import spmd
from xlaplug.spmd import Mesh


def test_values_are_numpys(mesh):
    array = np.arange(16, dtype=np.float32).reshape(2, 8) / 4
    x, scalar = mesh.put(array, ("data", "model")), mesh.put(np.float32(0.25))
    assert (str(x), f"{x}", len(x), x.tolist()) == (str(array), str(array), 2, array.tolist())
    assert (x.item(1, 2), scalar.item(), f"{scalar:.1%}") == (2.5, 0.25, "25.0%")
    title = "<xlaplug.spmd.ShardedArray float32[], spec=(), on Mesh(data=2, model=4)"
    assert repr(scalar) == f"{title}: 0.25>"
    with pytest.raises(TypeError, match="A scalar has no len"):
        len(scalar)
    scalar.shards[5].delete()
    assert str(scalar) == repr(scalar) == f"{title}, deleted>"


def test_absent_ranks(eight):
    mesh = Mesh(eight, x=4, ranks=[0, 2])
    assert str(mesh.put(np.arange(4), "x")).endswith(", partly on absent ranks>")
    assert str(mesh.put(np.arange(4))) == "[0 1 2 3]"


def test_one_rank_of_a_job_can_print(job):
    code = """
        from xlaplug._runtime import buffer_values
        buffer_values._JOB_SECONDS = 0.2
        float(spmd.all_reduce(x))
        if rank == 1:
            input()
        total = spmd.all_reduce(x)
        if rank == 0:
            say(*(str(each).rpartition(", ")[2] for each in (x, total, total.shards[0])))
        total.block_until_ready()
        say(total)
    """
    first, second = job.ranks(2, START, code)
    first.hear("pending")
    second.go_on()
    assert first.succeeds() == "partly in other processes> pending> pending>\n[3.]\n"
    assert second.succeeds() == "[3.]\n"


def test_a_meshs_own_programs_have_names(cpu):
    mesh = Mesh(cpu, x=2)
    x = mesh.put(spmd.Generator(0).normal(mesh, (4, 4)), "x")
    spmd.all_reduce(x, "x")
    assert [x.name for x in mesh.programs] == ["random_normal", "reshard", "all-reduce"]

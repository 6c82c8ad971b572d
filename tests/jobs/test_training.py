"""The manual's training script, under each launcher and across two hosts."""

import os
import re
import shutil
import signal
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from support.jobs import MORE_RANKS_THAN_CORES_AS_ROOT, eventually, require
from support.manual import ROOT

pytestmark = pytest.mark.slow

TRAIN = ROOT / "docs/examples/train.py"


def losses_in(output):
    return {int(step): loss for step, loss in re.findall(r"step (\d+): loss (\S+)", output)}


@cache
def losses_of_one_process(steps):
    command = [sys.executable, TRAIN, "--steps", str(steps), "--checkpoint", "absent.npz"]
    losses = losses_in(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    assert float(losses[steps]) < 0.6 * float(losses[20])
    return losses


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_sigterm_saves_one_step_on_all_ranks_and_the_run_resumes(job):
    def launch(steps):
        command = (sys.executable, TRAIN, "--steps", steps)
        return job.launch("-n", 4, "--plugin", "jaxlib", "--grace", 60, "--", *command)

    first = launch(10**6)
    first.hear("step 20:")
    first.popen.terminate()
    assert first.end() == 128 + signal.SIGTERM, first.err
    step = int(np.load("checkpoint.npz")["step"])
    saves = sorted(re.findall(r"\[rank (\d)\] saved before step (\d+)", first.out))
    assert saves == [(str(rank), str(step)) for rank in range(4)]

    last = (step // 20 + 2) * 20
    second = launch(last)
    assert second.end() == 0, second.err
    assert min(resumed := losses_in(second.out)) > step
    assert losses_in(first.out) | resumed == losses_of_one_process(last)


@pytest.mark.cluster
@pytest.mark.parametrize(
    "command",
    ["torchrun --nproc-per-node 4", "mpirun -n 4 python", "mpiexec.hydra -n 4 python"],
)
def test_other_launchers_give_the_same_losses(job, network, command, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    require(shutil.which(command.split()[0]), command)
    arguments = (*command.split(), TRAIN, "--steps", 40)
    process = job.run(*network.host(0), *arguments, **MORE_RANKS_THAN_CORES_AS_ROOT)
    assert process.end() == 0, process.err
    assert losses_in(process.out) == losses_of_one_process(40)


@pytest.mark.cluster
@pytest.mark.parametrize("family", ["ipv4", "ipv6"])
def test_two_hosts_give_the_same_losses(job, network, family):
    shape = ("-n", 2, "--nnodes", 2, "--address", getattr(network, family)[0], "--plugin", "jaxlib")
    command = ("--", sys.executable, TRAIN, "--steps", 40)
    hosts = [job.launch(*shape, "--node-rank", i, *command, on=network.host(i)) for i in (0, 1)]
    assert losses_in("".join(x.succeeds() for x in hosts)) == losses_of_one_process(40)


@pytest.mark.cluster
def test_a_cut_link_ends_a_collective_on_both_sides(job, network):
    code = """
        from xlaplug import spmd
        client = xlaplug.create_client("jaxlib")
        x = spmd.Mesh(client, x=2, devices=client.all_devices).put([1.0, 2.0], "x")
        say(float(spmd.all_reduce(x))), input()
        spmd.all_reduce(x).block_until_ready()
    """
    variables = {"MASTER_ADDR": network.ipv4[0], "XLAPLUG_COORDINATOR_LINK_TIMEOUT": 2}
    ranks = [
        job.rank(0, 2, code, on=network.host(0), **variables),
        job.rank(1, 2, code, on=network.host(1), GLOO_SOCKET_IFNAME="wire", **variables),
    ]
    eventually(lambda: all("3.0" in process.out for process in ranks))
    network.set_link("down")
    for process in ranks:
        process.go_on()
    for rank, process in enumerate(ranks):
        assert "unreachable for 2 s" in process.raises("RankFailedError", 1 - rank)

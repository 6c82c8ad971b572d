"""Real torchrun, Open MPI, MPICH and torch.distributed. A namespace keeps their ports private."""

import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from support.jobs import MORE_RANKS_THAN_CORES_AS_ROOT, require, script
from support.manual import ROOT, blocks_of

# Every case starts several processes that import torch or compile a program.
pytestmark = [pytest.mark.cluster, pytest.mark.slow]


@pytest.fixture
def host(network):
    return network.host(0)


@pytest.fixture
def torch():
    require(find_spec("torch"), "torch")


@pytest.mark.parametrize("launcher", ["xlaplug", "torchrun", "mpirun", "mpiexec.hydra"])
def test_the_manuals_script_runs_unchanged(job, host, launcher, monkeypatch):
    (command,) = [x for x in blocks_of("launching", "sh")[0].commands if x.startswith(launcher)]
    monkeypatch.chdir(ROOT / "docs/examples")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    require(shutil.which(launcher), launcher)
    process = job.run(*host, *command.split(), **MORE_RANKS_THAN_CORES_AS_ROOT)
    assert process.end() == 0, process.err
    assert "4 ranks doubled their numbers: 0 2 4 6" in process.out


@pytest.fixture
def hydra():
    require(shutil.which("mpiexec.hydra"), "MPICH")
    code = """
        w = Coordinator.start().world
        Coordinator.current().barrier()
        say(w.rank, w.size, w.local_rank, w.local_size, w.address, w.job_id)
    """
    return lambda *flags: ("mpiexec.hydra", *flags, sys.executable, "-c", script(code))


def test_each_job_of_mpich_has_its_own_id(job, host, hydra):
    lines = [job.run(*host, *hydra("-n", 2)).succeeds().splitlines() for _ in range(2)]
    first, second = ({line.split()[-1] for line in each} for each in lines)
    assert len(first) == len(second) == 1 and first != second


def test_mpich_on_two_hosts_needs_no_address(job, network, hydra, tmp_path):
    remote_shell = tmp_path / "ssh"
    remote_shell.write_text(f'#!/bin/sh\nshift 2\nexec {" ".join(network.host(1))} sh -c "$*"\n')
    remote_shell.chmod(0o755)
    flags = ("-launcher", "ssh", "-launcher-exec", remote_shell, "-iface", "wire", "-n", 3)
    command = hydra(*flags, "-hosts", "{}:2,{}:1".format(*network.ipv4))
    lines = job.run(*network.host(0), *command).succeeds().splitlines()
    places = ("0 3 0 2", "1 3 1 2", "2 3 0 1")
    assert sorted(x.rpartition(" ")[0] for x in lines) == [f"{x} {network.ipv4[0]}" for x in places]


@pytest.mark.parametrize("outer", [{}, {"TORCHELASTIC_USE_AGENT_STORE": "True"}])
def test_pytorch_takes_launch_for_torchrun(job, host, torch, outer):
    code = """
        import torch, torch.distributed as dist
        dist.init_process_group("gloo")
        dist.all_reduce(total := torch.tensor([rank + 1]))
        say(dist.is_torchelastic_launched(), total.item())
        dist.destroy_process_group()
    """
    launcher = job.launch("-n", 2, code=code, on=host, GLOO_SOCKET_IFNAME="lo", **outer)
    assert launcher.end() == 0, launcher.err
    assert sorted(launcher.out.splitlines()) == ["[rank 0] True 3", "[rank 1] True 3"]


def test_the_coordinator_serves_init_process_group(job, host, torch):
    code = """
        import torch, torch.distributed as dist, xlaplug.torch
        with Coordinator.start() as c:
            store = xlaplug.torch.CoordinatorStore(c)
            dist.init_process_group("gloo", store=store, rank=rank, world_size=2)
            total = torch.tensor([rank + 1])
            dist.all_reduce(total, group=dist.new_group([0, 1]))
            dist.destroy_process_group()

            mine = dist.PrefixStore(f"rank{rank}", store)
            for tried in (mine, dist.HashStore()):
                say(
                    total.item(), tried.check(["a"]), tried.add("a", 2), tried.get("a"),
                    tried.compare_set("b", "x", "y"), tried.compare_set("b", "", "y"),
                    tried.compare_set("b", "x", "z"), tried.compare_set("b", "y", "z"),
                    tried.append("b", "!"), tried.multi_get(["a", "b"]),
                    tried.delete_key("b"), tried.delete_key("b"),
                )
            c.barrier()
            if rank: os._exit(9)
            mine.wait(["never"])
    """
    zero, _ = job.ranks(2, code, on=host, GLOO_SOCKET_IFNAME="lo")
    zero.raises("RankFailedError", 1)
    ours, torchs, *_ = zero.out.splitlines()
    assert ours == torchs and ours.startswith("3 ")


def test_torchs_store_serves_a_plugin(job, host, torch, fake):
    code = f"""
        import ctypes, torch.distributed as dist
        store = dist.TCPStore("127.0.0.1", 29500, 2, rank == 0)
        for base in (10, 20):
            options = {{"node_id": rank, "num_nodes": 2, "tag": base + rank}}
            xlaplug.create_client({str(fake)!r}, options, store=store)
        exchanged = ctypes.CDLL({str(fake)!r}).FakeExchanged
        exchanged.restype = ctypes.c_char_p
        say(exchanged())
        store.set("done", "") if rank else store.wait(["done"])
    """
    for process in job.ranks(2, code, on=host):
        assert (process.end(), process.out) == (0, "b'20 21 '\n"), process.err

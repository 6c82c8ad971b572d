"""Real torchrun, mpirun and torch.distributed. A namespace keeps their open ports private."""

import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from support.jobs import require
from support.manual import ROOT, blocks_of

# Every case starts several processes that import torch or compile a program.
pytestmark = [pytest.mark.cluster, pytest.mark.slow]

MORE_RANKS_THAN_CORES_AS_ROOT = {
    "OMPI_ALLOW_RUN_AS_ROOT": 1,
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1,
    "OMPI_MCA_rmaps_base_oversubscribe": 1,
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


@pytest.fixture
def host(network):
    return network.host(0)


@pytest.fixture
def torch():
    require(find_spec("torch"), "torch")


@pytest.mark.parametrize("launcher", ["xlaplug", "torchrun", "mpirun"])
def test_the_manuals_script_runs_unchanged(job, host, launcher, monkeypatch):
    (command,) = [x for x in blocks_of("jobs", "sh")[0].commands if x.startswith(launcher)]
    monkeypatch.chdir(ROOT / "docs/examples")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    require(shutil.which(launcher), launcher)
    process = job.run(*host, *command.split(), **MORE_RANKS_THAN_CORES_AS_ROOT)
    assert process.end() == 0, process.err
    assert "4 ranks doubled their numbers: 0 2 4 6" in process.out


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

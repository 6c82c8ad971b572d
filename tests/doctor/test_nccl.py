"""What NCCL needs from the machine, and its settings against the machine's devices."""

import os

import pytest

from doctor.staged_checkup import DOCKER, POD, TWO_HOSTS, checkup_of, faults, stage, text_of
from support.environments import build_library, paste
from xlaplug_plugins.cuda.checks import facts, nccl, nccl_network
from xlaplug_plugins.cuda.checks.nccl_settings import Setting

CHECKS = (nccl.shared_memory, nccl.peer_to_peer, nccl_network.socket_interfaces)
CHECKS += (nccl_network.infiniband, nccl_network.network_plugin)
SMALL = "shm /dev/shm tmpfs rw,nosuid,size=65536k 0 0\n"


def examine(chips=2):
    checkup = checkup_of(chips=chips)
    return [finding for check in CHECKS for finding in check(checkup)]


@pytest.fixture
def node(machine):
    machine.gpus(2)
    machine.interfaces("ens5", "docker0", down=["eno2"])
    machine.infiniband("mlx5_0")
    machine.infiniband("mlx5_1", "1: DOWN")
    machine.limits()
    return machine


@pytest.mark.parametrize(
    ("value", "selected"),
    [
        ("mlx5_1", ["mlx5_1", "mlx5_10"]),
        ("=mlx5_1", ["mlx5_1"]),
        ("^mlx5_1", ["mlx5_0"]),
        ("^=mlx5_1,mlx5_0", ["mlx5_10"]),
        ("mlx5_0:1,mlx5_1:2", ["mlx5_0"]),
        ("mlx5_0, mlx5_1", ["mlx5_0"]),
        ('"mlx5_0"', []),
    ],
)
def test_nccls_lists(value, selected):
    names = ("mlx5_0", "mlx5_1", "mlx5_10")
    assert [x for x in names if Setting("NCCL_IB_HCA", value).selects(x, 1)] == selected


@pytest.mark.parametrize(
    "stated",
    [
        "",
        "NCCL_SOCKET_IFNAME=^lo,docker NCCL_IB_HCA=mlx5 NCCL_NET=ib NCCL_DEBUG=INFO",
        "NCCL_SOCKET_IFNAME=eth,en NCCL_SOCKET_FAMILY=AF_INET NCCL_IB_HCA=^mlx5_1",
        "NCCL_SOCKET_IFNAME==ens5 NCCL_IB_DISABLE=1 NCCL_IB_HCA=mlx4 NCCL_NET=Socket",
    ],
)
def test_a_healthy_cluster(node, stated):
    stage(node, f"{TWO_HOSTS} {stated}")
    assert examine() == []


def test_one_gpu_needs_none_of_it(node):
    stage(node, f"{DOCKER} NCCL_SOCKET_IFNAME=ib0 NCCL_NET=other")
    node.file("proc/self/mounts", SMALL)
    assert examine(chips=1) == []
    assert len(faults(examine(chips=2))) == 3


@pytest.mark.parametrize(
    ("stated", "words"),
    [
        ("NCCL_SOCKET_IFNAME=eth0", "This host has lo, ens5, docker0"),
        ("NCCL_SOCKET_IFNAME==ens", "matches no interface"),
        ("NCCL_SOCKET_IFNAME=eno2", "eno2 is down"),
        ("NCCL_SOCKET_IFNAME=lo", "NCCL uses lo"),
        ("NCCL_SOCKET_IFNAME=^docker", "NCCL uses lo"),
        ("NCCL_IB_HCA=mlx5_1", "mlx5_0:1, mlx5_1:1 (down)"),
        ("NCCL_IB_HCA=mlx5_0:2", "matches no active port"),
        ("NCCL_NET=IB NCCL_IB_DISABLE=1", "NCCL_IB_DISABLE is '1'"),
        (f"NCCL_NET=IB {DOCKER}", "lacks /dev/infiniband"),
        ("'NCCL_NET=AWS Libfabric'", "libnccl-net.so is not found"),
    ],
)
def test_a_setting_and_its_printed_fix(node, stated, words):
    stage(node, f"{TWO_HOSTS} {stated}")
    (finding,) = faults(examine())
    assert words in finding.message
    paste(finding.command)
    assert faults(examine()) == []


def test_a_network_that_a_plugin_provides(node, tmp_path):
    stage(node, f"{TWO_HOSTS} NCCL_NET=Libfabric NCCL_NET_PLUGIN=ofi LD_LIBRARY_PATH={tmp_path}")
    build_library(tmp_path / "libnccl-net-ofi.so")
    assert examine() == []


def test_a_bridge_that_nccl_picks_by_itself(machine):
    machine.interfaces("eth0", "br-0a1b2c3d4e5f", "docker0")
    stage(machine)
    assert examine() == []
    stage(machine, TWO_HOSTS)
    (finding,) = examine()
    assert "NCCL uses br-0a1b2c3d4e5f," in finding.message
    assert finding.command == "export NCCL_SOCKET_IFNAME=eth0"


def test_the_files_count_after_the_variables(node):
    stage(node)
    node.file("etc/nccl.conf", "#NCCL_SOCKET_IFNAME=ens5\nNCCL_SOCKET_IFNAME=bond0\n")
    assert f"'bond0' in {node.root}/etc/nccl.conf" in examine()[0].message
    node.file("home/.nccl.conf", "NCCL_SOCKET_IFNAME=ib0\n")
    (finding,) = examine()
    assert "'ib0' in" in finding.message
    paste(finding.command)
    assert examine() == []


def test_an_address_index_that_the_port_lacks(node):
    stage(node, "NCCL_IB_GID_INDEX=3")
    node.file("sys/class/infiniband/mlx5_0/ports/1/link_layer", "Ethernet\n")
    node.file("sys/class/infiniband/mlx5_0/ports/1/gids/3", "0000:" * 7 + "0000\n")
    assert examine()[0].command == "unset NCCL_IB_GID_INDEX"
    node.file("sys/class/infiniband/mlx5_0/ports/1/gids/3", "0000:" * 5 + "ffff:0a00:0001\n")
    assert examine() == []


def test_locked_memory_matters_between_hosts(node):
    stage(node)
    node.limits(locked=(65536, "unlimited"))
    assert [finding.severity for finding in examine()] == ["info"]
    stage(node, TWO_HOSTS)
    assert [finding.command for finding in faults(examine())] == ["ulimit -l unlimited"]
    node.file("proc/self/status", "CapEff:\t0000000000004000\n")
    assert examine() == []


@pytest.mark.parametrize(
    ("place", "words"), [(DOCKER, "--shm-size"), (POD, "emptyDir"), ("", "remount")]
)
def test_a_small_shared_memory(machine, place, words):
    stage(machine, place)
    machine.file("proc/self/mounts", SMALL)
    (finding,) = faults(examine())
    assert "64 MiB" in finding.message and words in text_of(finding)
    machine.file("proc/self/mounts", SMALL + SMALL.replace("65536k", "2g"))
    assert examine() == []


def test_an_iommu_is_only_a_suspect(node):
    stage(node)
    node.file("sys/bus/pci/devices/0000:00:00.0/iommu_group/type", "identity\n")
    assert examine() == []
    node.file("sys/bus/pci/devices/0000:00:00.0/iommu_group/type", "DMA-FQ\n")
    (finding,) = examine()
    assert (finding.id, finding.severity) == ("peer-to-peer-broken", "info")
    paste(finding.command)
    assert examine() == []


def test_no_nccl(cuda_env, machine):
    stage(machine, TWO_HOSTS)
    (finding,) = faults(nccl.nccl_library(checkup_of(cuda_env)))
    assert finding.command.endswith("install nvidia-nccl-cu12")
    os.environ["NCCL_ROOT"] = "/sw/nccl"
    build_library(machine.root / "sw/nccl/lib/libnccl.so.2")
    (finding,) = nccl.nccl_library(checkup_of(cuda_env))
    paste(finding.command)
    assert list(nccl.nccl_library(checkup_of(cuda_env))) == []


def test_nccl_is_asked_for_its_version(tmp_path):
    source = "int ncclGetVersion(int* code) { *code = 21605; return 0; }"
    library = build_library(tmp_path / "libnccl.so.2", source)
    assert facts.version_of_file(checkup_of(), library) == (2, 16, 5)

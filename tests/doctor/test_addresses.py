"""Addresses and interfaces that a job's other hosts could not reach. No test connects anywhere."""

import sys
from ipaddress import ip_interface

import pytest

from doctor.staged_checkup import DOCKER, checkup_of, faults, stage
from support.environments import paste
from xlaplug import World
from xlaplug._doctor import addresses
from xlaplug.checks._network import Interface
from xlaplug_plugins.cuda.checks.nccl_network import socket_interfaces

FIRST = "RANK=0 LOCAL_RANK=0 WORLD_SIZE=8 LOCAL_WORLD_SIZE=4"
SECOND = "RANK=5 LOCAL_RANK=1 WORLD_SIZE=8 LOCAL_WORLD_SIZE=4"
BATCH = "SLURM_JOB_NUM_NODES=2 SLURM_JOB_NODELIST=gpu[1-2]"


@pytest.fixture
def examine(machine, monkeypatch):
    machine.file("etc/hosts", "127.0.1.1 node1 # Debian writes this line.\n10.0.0.1 first\n")

    def run(stated, **own):
        own = {"lo": "127.0.0.1/8"} | (own or {"eth0": "10.0.0.1/24", "docker0": "172.17.0.1/16"})
        found = [Interface(name, True, (ip_interface(x),)) for name, x in own.items()]
        monkeypatch.setattr(addresses, "interfaces", lambda: found)
        stage(machine, stated)
        world = World.from_env()
        return [*addresses.address_checks(world), *addresses.interface_checks(world)]

    return run


@pytest.mark.parametrize(
    "stated",
    [
        f"{FIRST} MASTER_ADDR=first GLOO_SOCKET_IFNAME=eth0",
        f"{SECOND} MASTER_ADDR=10.0.0.2",
        "RANK=1 WORLD_SIZE=2 MASTER_ADDR=localhost",
        "RANK=0 LOCAL_RANK=0 WORLD_SIZE=2 LOCAL_WORLD_SIZE=2 MASTER_ADDR=node1",
        f"{BATCH} WORLD_SIZE=1 MASTER_ADDR=localhost",
        # Ranks are handed out round-robin.
        "RANK=2 LOCAL_RANK=1 WORLD_SIZE=8 LOCAL_WORLD_SIZE=4 MASTER_ADDR=first",
    ],
)
def test_healthy_jobs(examine, stated):
    assert examine(stated) == []


@pytest.mark.parametrize(
    ("stated", "words"),
    [
        (f"{FIRST} MASTER_ADDR=localhost", "on itself"),
        (f"{FIRST} MASTER_ADDR=0.0.0.0", "on itself"),
        (f"{FIRST} MASTER_ADDR=172.17.0.1", "the bridge docker0"),
        (f"{FIRST} MASTER_ADDR=10.0.0.2", "not an address of this host (10.0.0.1)"),
        (f"{FIRST} MASTER_ADDR=first JAX_COORDINATOR_ADDRESS=[::1]:1234", "ADDRESS gives ::1"),
        (f"{FIRST} MASTER_ADDR=first GLOO_SOCKET_IFNAME=eth", "can use here are: eth0"),
    ],
)
def test_a_setting_and_its_printed_fix(examine, stated, words):
    (finding,) = faults(examine(stated))
    assert words in finding.message
    paste(finding.command)
    assert examine("") == []


def test_a_name_on_loopback_harms_only_the_other_hosts(examine):
    assert [finding.severity for finding in examine(f"{FIRST} MASTER_ADDR=node1")] == ["info"]
    (finding,) = faults(examine(SECOND))
    assert "127.0.1.1" in finding.message and "/etc/hosts" in finding.fix


def test_each_host_names_itself(examine):
    (finding,) = faults(examine(f"{SECOND} MASTER_ADDR=first"))
    assert ("rank 0 runs on another" in finding.message, finding.command) == (True, "")


def test_an_address_that_may_be_forwarded_is_no_fault(examine):
    assert [finding.severity for finding in examine(f"{FIRST} MASTER_ADDR=192.0.2.7")] == ["info"]


def test_the_index_of_a_host_shows_that_there_are_others(examine):
    (finding,) = faults(examine("RANK=1 WORLD_SIZE=2 NODE_RANK=1 MASTER_ADDR=127.0.0.1"))
    assert "on itself" in finding.message


def test_a_batch_script(examine):
    (finding,) = faults(examine(f"{BATCH} JAX_COORDINATOR_ADDRESS=localhost:1234"))
    assert finding.command.endswith('hostnames "$SLURM_JOB_NODELIST" | head -n 1):1234"')


def test_a_container_on_the_default_bridge(examine):
    (finding,) = examine(f"{DOCKER} {SECOND} MASTER_ADDR=10.0.0.2", eth0="172.17.0.2/16")
    assert "--network=host" in finding.fix


def test_an_address_family_that_the_interface_lacks(machine):
    stage(machine, "NCCL_SOCKET_IFNAME==lo NCCL_SOCKET_FAMILY=AF_INET")
    assert list(socket_interfaces(checkup_of())) == []
    # NCCL skips IPv6's loopback address.
    stage(machine, "NCCL_SOCKET_IFNAME==lo NCCL_SOCKET_FAMILY=AF_INET6")
    assert [x.command for x in socket_interfaces(checkup_of())] == ["unset NCCL_SOCKET_FAMILY"]


@pytest.mark.cluster
def test_real_interfaces(machine, job, network):
    code = "from xlaplug._doctor.job import job_checks; print(list(job_checks(has_joined=False)))"
    variables = dict(word.split("=") for word in f"{FIRST} MASTER_ADDR=10.77.0.2".split())
    process = job.run(*network.host(0), sys.executable, "-c", code, **variables)
    assert process.end() == 0
    assert "export MASTER_ADDR=10.77.0.1" in process.out

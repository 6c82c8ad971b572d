import os
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

import xlaplug
from support.plugins import plugin_for
from support.processes import run_python
from xlaplug import Coordinator, World, errors
from xlaplug._distributed.node_list import parse_nodes, tasks_on_node
from xlaplug._distributed.ranks import name_ranks


def variables(text):
    return dict(word.split("=", 1) for word in text.split())


SRUN = (
    "SLURM_JOB_ID=77 SLURM_STEP_ID=2 SLURM_PROCID=9 SLURM_NTASKS=11 SLURM_STEP_NUM_TASKS=11 "
    "SLURM_LOCALID=1 SLURM_NODEID=2 SLURM_STEP_TASKS_PER_NODE=4(x2),3 "
    "SLURM_STEP_NODELIST=gpu[07-08],cpu1 SLURM_JOB_NODELIST=a,gpu[07-08],cpu1 "
)
BATCH = "SLURM_JOB_ID=77 SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_LOCALID=0 SLURM_JOB_NODELIST=n[1-2] "
MPI = (
    "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=1 "
    "OMPI_COMM_WORLD_LOCAL_SIZE=2 "
)
TORCHRUN = "RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 LOCAL_WORLD_SIZE=4 "
ALONE = (0, 1, 0, 1, "localhost")


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ("RANK=", ALONE),
        ("LOCAL_RANK=-1", ALONE),
        ("LOCAL_RANK=1 LOCAL_WORLD_SIZE=2", (1, 2, 1, 2, "localhost")),
        (TORCHRUN + "MASTER_ADDR=head", (5, 8, 1, 4, "head")),
        (
            "PJRT_LOCAL_PROCESS_RANK=2 PJRT_LOCAL_PROCESS_COUNT=3 LOCAL_RANK=0",
            (2, 3, 2, 3, "localhost"),
        ),
        (SRUN, (9, 11, 1, 3, "gpu07")),
        (SRUN + "MASTER_ADDR=head WORLD_SIZE=11", (9, 11, 1, 3, "head")),
        (SRUN + "RANK=9 WORLD_SIZE=11", (9, 11, 1, 3, "gpu07")),
        (SRUN + "RANK=9 WORLD_SIZE=11 LOCAL_RANK=0", (9, 11, 0, 3, "gpu07")),
        (SRUN + "PJRT_LOCAL_PROCESS_RANK=1 PJRT_LOCAL_PROCESS_COUNT=2", (1, 2, 1, 2, "localhost")),
        (SRUN + "LOCAL_RANK=1", (9, 11, 1, 3, "gpu07")),
        (SRUN + TORCHRUN + "MASTER_ADDR=head", (5, 8, 1, 4, "head")),
        (SRUN + "WORLD_SIZE=1", ALONE),
        (BATCH, ALONE),
        (BATCH + "SLURM_STEP_ID=4294967290 SLURM_STEP_NODELIST=n1", ALONE),
        (BATCH + "SLURM_STEP_ID=0", (0, 8, 0, 4, "n1")),
        (MPI + "OMPI_MCA_orte_hnp_uri=1.0;tcp://10.1.0.1,10.2.0.1:3491", (3, 4, 1, 2, "10.1.0.1")),
        (MPI + "OMPI_MCA_orte_hnp_uri=1.0;tcp6://[fe80::1,fd00::2]:43", (3, 4, 1, 2, "fd00::2")),
        (MPI + "PMIX_NAMESPACE=prterun-node-01-3894@1", (3, 4, 1, 2, "node-01")),
        (SRUN + MPI + "PMIX_NAMESPACE=prterun-gpu07-1@1", (3, 4, 1, 2, "gpu07")),
    ],
)
def test_world(stated, expected):
    os.environ.update(variables(stated))
    world = World.from_env()
    assert (world.rank, world.size, world.local_rank, world.local_size, world.address) == expected


def test_the_shell_of_srun_is_alone(monkeypatch):
    os.environ.update(variables(BATCH + "SLURM_STEP_ID=0 SLURM_PTY_PORT=4000"))
    for has_terminal, size in ((True, 1), (False, 8)):
        monkeypatch.setattr(os, "isatty", lambda _, answer=has_terminal: answer)
        assert World.from_env().size == size


def test_each_value_knows_its_variable():
    assert set(World.from_env().sources.values()) == {"default"}
    os.environ.update(variables(SRUN + "RANK=9 MASTER_PORT=29500"))
    world = World.from_env()
    assert (world.port, world.job_id) == (8547, "77.2")
    assert world.sources == {
        "rank": "RANK",
        "size": "SLURM_STEP_NUM_TASKS",
        "local_rank": "SLURM_LOCALID",
        "local_size": "SLURM_STEP_TASKS_PER_NODE",
        "address": "SLURM_STEP_NODELIST",
        "port": "default",
        "job_id": "SLURM_JOB_ID",
    }


@pytest.mark.parametrize(
    ("stated", "message", "variable"),
    [
        ("RANK=2 WORLD_SIZE=2", r"2 \(RANK\) is outside a group of 2 \(WORLD_SIZE\)", "RANK"),
        ("WORLD_SIZE=2 LOCAL_WORLD_SIZE=4", "of only 2", "LOCAL_WORLD_SIZE"),
        ("XLA_COORDINATOR_PORT=http", "XLA_COORDINATOR_PORT is 'http'", "XLA_COORDINATOR_PORT"),
        ("XLA_COORDINATOR_PORT=70000", r"70000 \(XLA_COORDINATOR_PORT\)", "XLA_COORDINATOR_PORT"),
        (
            SRUN + "WORLD_SIZE=4",
            r"4 \(WORLD_SIZE\) differs from 11 \(SLURM_STEP_NUM_TASKS\)",
            "WORLD_SIZE",
        ),
        (SRUN + "SLURM_STEP_NODELIST=gpu[1-", "SLURM_STEP_NODELIST", "SLURM_STEP_NODELIST"),
        (SRUN + "SLURM_NODEID=3", "SLURM_STEP_TASKS_PER_NODE", "SLURM_STEP_TASKS_PER_NODE"),
        ("WORLD_SIZE=2", "no variable says which one this is. Set RANK", "RANK"),
        ("WORLD_SIZE=4 LOCAL_RANK=1 LOCAL_WORLD_SIZE=2 MASTER_ADDR=::1", "Set RANK", "RANK"),
        ("RANK=1 WORLD_SIZE=2 LOCAL_WORLD_SIZE=2", "Set LOCAL_RANK", "LOCAL_RANK"),
        (TORCHRUN, "Set MASTER_ADDR", "MASTER_ADDR"),
        (MPI, "Set MASTER_ADDR", "MASTER_ADDR"),
        (
            "RANK=1 WORLD_SIZE=2 MASTER_ADDR=localhost:29500",
            r"\(MASTER_ADDR\).*alone",
            "MASTER_ADDR",
        ),
        (
            "RANK=1 WORLD_SIZE=2 MASTER_ADDR=http://localhost",
            r"\(MASTER_ADDR\).*alone",
            "MASTER_ADDR",
        ),
        (
            "JAX_MTLS_CA_FILE=ca.pem",
            "no value for JAX_MTLS_CERT_FILE and JAX_MTLS_KEY_FILE",
            "JAX_MTLS_CERT_FILE",
        ),
        (
            "JAX_DISTRIBUTED_VERIFY_SECURE_CREDENTIALS=1",
            "Mutual TLS is requested",
            "JAX_MTLS_CERT_FILE",
        ),
        (
            "XLAPLUG_COORDINATOR_TIMEOUT=soon",
            "XLAPLUG_COORDINATOR_TIMEOUT",
            "XLAPLUG_COORDINATOR_TIMEOUT",
        ),
    ],
)
def test_refused_before_any_socket_or_library(stated, message, variable, monkeypatch, fake):
    monkeypatch.setattr(socket.socket, "__init__", lambda *_, **__: pytest.fail("a socket"))
    os.environ.update(variables(stated))
    with pytest.raises(errors.InvalidArgumentError, match=message) as caught:
        xlaplug.create_client(plugin_for(fake, requires_xla_coordinator=lambda: True))
    assert caught.value.variable == variable
    assert not fake.is_loaded


@pytest.mark.parametrize(
    "arguments",
    [
        {"world": World(rank=2, size=2)},
        {"world": World(rank="0")},
        {"world": 2},
        {"timeout": -1},
        {"timeout": "5"},
        {"timeout": float("nan")},
        {"tls": "cert.pem"},
    ],
)
def test_bad_arguments(arguments):
    with pytest.raises(errors.InvalidArgumentError, match=r"Give|outside"):
        Coordinator.start(**arguments)


def test_no_jaxlib_without_a_coordinator():
    result = run_python("""
        xlaplug.World.from_env(), xlaplug.Coordinator, xlaplug.spawn
        xlaplug.create_client()
        assert not [name for name in sys.modules if name.startswith("jax")]
    """)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("text", "first", "total"),
    [
        ("n1", "n1", 1),
        ("a.b-c,d", "a.b-c", 2),
        ("gpu[009-011,020],cpu", "gpu009", 5),
        ("r[1-2]-n[03-04]-ib", "r1-n03-ib", 4),
        ("n[1-1000000000]", "n1", 10**9),
    ],
)
def test_node_lists(text, first, total):
    assert parse_nodes(text) == (first, total)


@given(st.text("an0129[]-,(x) ", max_size=20))
def test_any_list_is_read_or_refused(text):
    try:
        first, total = parse_nodes(text)
    except ValueError:
        return
    assert total >= 1
    assert not set(first) & set("[], ")


@given(st.lists(st.tuples(st.integers(1, 99), st.integers(1, 5)), min_size=1, max_size=5))
def test_task_counts(runs):
    text = ",".join(f"{tasks}(x{nodes})" if nodes > 1 else str(tasks) for tasks, nodes in runs)
    expanded = [tasks for tasks, nodes in runs for _ in range(nodes)]
    assert [tasks_on_node(text, node) for node in range(len(expanded))] == expanded


def test_every_rank_is_named_even_in_a_long_list():
    assert name_ranks([3]) == "rank 3"
    assert name_ranks([*range(9, 4096), 2, 1, 5]) == "ranks 1, 2, 5, 9-4095"

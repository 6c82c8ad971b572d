import os
import socket
from contextlib import suppress
from unittest import mock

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
HYDRA = "PMI_RANK=3 PMI_SIZE=4 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2 "
SLICE = "TPU_WORKER_HOSTNAMES=a,b,c TPU_WORKER_ID=1 "
PER_CHIP = "TPU_PROCESS_ADDRESSES=a:8476,a:8477,b:8476,b:8477 "
SLICES = "MEGASCALE_NUM_SLICES=2 MEGASCALE_SLICE_ID=1 MEGASCALE_COORDINATOR_ADDRESS=m:8080 "
POD = "JOB_COMPLETION_INDEX=2 "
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
        ("PMI_RANK=1 PMI_SIZE=2 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2", (1, 2, 1, 2, "localhost")),
        (HYDRA + "MASTER_ADDR=head", (3, 4, 1, 2, "head")),
        (HYDRA + "RANK=3 WORLD_SIZE=4 MASTER_ADDR=head", (3, 4, 1, 2, "head")),
        (HYDRA + TORCHRUN + "MASTER_ADDR=head", (5, 8, 1, 4, "head")),
        (HYDRA + "WORLD_SIZE=1", ALONE),
        (SRUN + HYDRA, (3, 4, 1, 2, "gpu07")),
        (BATCH + HYDRA, (3, 4, 1, 2, "n1")),
        (SRUN + "PMI_RANK=9 PMI_SIZE=11 PMIX_RANK=9", (9, 11, 1, 3, "gpu07")),
        (BATCH + "PMI_RANK=0 PMI_SIZE=8", (0, 8, 0, 1, "localhost")),
        ("PMI_RANK=3 PMI_SIZE=4 PMI_LOCAL_RANK=1 PMI_LOCAL_SIZE=2", (3, 4, 1, 2, "localhost")),
        (SLICE, (1, 3, 0, 1, "a")),
        (SLICE + "MASTER_ADDR=head WORLD_SIZE=3 CLOUD_TPU_TASK_ID=0", (1, 3, 0, 1, "head")),
        (SLICE + "PJRT_LOCAL_PROCESS_RANK=2 PJRT_LOCAL_PROCESS_COUNT=4", (6, 12, 2, 4, "a")),
        (SLICE + "LOCAL_RANK=1 LOCAL_WORLD_SIZE=2 WORLD_SIZE=2", (1, 2, 1, 2, "localhost")),
        (SLICE + "RANK=1 WORLD_SIZE=3", (1, 3, 0, 1, "localhost")),
        (SLICE + SRUN, (9, 11, 1, 3, "gpu07")),
        (SLICE + "WORLD_SIZE=1", ALONE),
        (SLICE + "TPU_PROCESS_BOUNDS=1,1,1 TPU_CHIPS_PER_PROCESS_BOUNDS=2,2,1", ALONE),
        (SLICE + "TPU_HOST_BOUNDS=1,1,1", ALONE),
        (
            SLICE + "TPU_PROCESS_BOUNDS=1,2,1 LOCAL_RANK=1 LOCAL_WORLD_SIZE=2",
            (1, 2, 1, 2, "localhost"),
        ),
        (
            SLICE + "TPU_PROCESS_BOUNDS=1,1,3 TPU_CHIPS_PER_PROCESS_BOUNDS=3,1,1 LOCAL_RANK=1 "
            "LOCAL_WORLD_SIZE=3",
            (4, 9, 1, 3, "a"),
        ),
        ("TPU_WORKER_HOSTNAMES=localhost TPU_WORKER_ID=0", ALONE),
        ("TPU_PROCESS_ADDRESSES=a:8471,b:8471 TPU_WORKER_ID=1", (1, 2, 0, 1, "a")),
        (
            "TPU_PROCESS_ADDRESSES=[fd00::1]:1,[fd00::2]:1 TPU_WORKER_ID=1",
            (1, 2, 0, 1, "[fd00::1]"),
        ),
        (PER_CHIP + "TPU_WORKER_ID=3", (3, 4, 0, 1, "a")),
        (PER_CHIP + "TPU_WORKER_ID=1 CLOUD_TPU_TASK_ID=3", (3, 4, 0, 1, "a")),
        (PER_CHIP + "TPU_WORKER_ID=1 LOCAL_RANK=0 LOCAL_WORLD_SIZE=2", (2, 4, 0, 2, "a")),
        (PER_CHIP + "CLOUD_TPU_TASK_ID=3 LOCAL_RANK=1 LOCAL_WORLD_SIZE=2", (3, 4, 1, 2, "a")),
        (SLICE + SLICES, (4, 6, 0, 1, "m")),
        (SLICES + "TPU_WORKER_HOSTNAMES=localhost TPU_PROCESS_BOUNDS=1,1,1", (1, 2, 0, 1, "m")),
        (POD + "WORLD_SIZE=3 MASTER_ADDR=job-0.job", (2, 3, 0, 1, "job-0.job")),
        (POD + "WORLD_SIZE=6 LOCAL_RANK=1 LOCAL_WORLD_SIZE=2 MASTER_ADDR=h", (5, 6, 1, 2, "h")),
        (POD + "WORLD_SIZE=2 LOCAL_RANK=1 LOCAL_WORLD_SIZE=2", (1, 2, 1, 2, "localhost")),
        (POD + TORCHRUN + "MASTER_ADDR=head", (5, 8, 1, 4, "head")),
        (POD + SLICE, (1, 3, 0, 1, "a")),
        (POD + "WORLD_SIZE=1", ALONE),
        ("JOB_COMPLETION_INDEX=0", ALONE),
        (POD + "OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1", ALONE),
        (SLICE + "SLURM_PROCID=0 SLURM_STEP_ID=0 SLURM_NTASKS=1", ALONE),
        ("PMI_RANK=0 PMI_SIZE=1 MPI_LOCALRANKID=0 MPI_LOCALNRANKS=1", ALONE),
        ("FLUX_TASK_RANK=0 FLUX_JOB_SIZE=1 PMIX_RANK=0 PALS_RANKID=junk", ALONE),
        ("FLUX_TASK_RANK=3 FLUX_JOB_SIZE=4 WORLD_SIZE=1", ALONE),
        ("JSM_NAMESPACE_RANK=1 JSM_NAMESPACE_SIZE=2 " + TORCHRUN, (5, 8, 1, 4, "localhost")),
        ("LSB_DJOB_NUMPROC=64 PBS_NP=64", ALONE),
    ],
)
@pytest.mark.filterwarnings("error")
def test_world(stated, expected):
    os.environ.update(variables(stated))
    world = World.from_env()
    assert (world.rank, world.size, world.local_rank, world.local_size, world.address) == expected


@pytest.mark.parametrize(
    ("stated", "words"),
    [
        ("MV2_COMM_WORLD_RANK=0 MV2_COMM_WORLD_SIZE=2", "MV2_COMM_WORLD_SIZE=2 .* MVAPICH"),
        ("PALS_RANKID=0 PALS_LOCAL_SIZE=4 PMIX_RANK=0", "PALS_LOCAL_SIZE=4 .* Cray PALS"),
        ("PALS_RANKID=1 PALS_LOCAL_SIZE=1 PMIX_RANK=1", "PALS_RANKID=1 .* Cray PALS"),
        ("JSM_NAMESPACE_RANK=0 JSM_NAMESPACE_SIZE=6", "jsrun"),
        ("FLUX_TASK_RANK=0 FLUX_JOB_SIZE=2", "Flux"),
        ("PMI_ID=0 MPI_LOCALRANKID=0 MPI_LOCALNRANKS=2", "Hydra"),
        (BATCH + "PMIX_RANK=1", "PMIx"),
        ("SLURM_PROCID=0 SLURM_STEP_ID=0 SLURM_NTASKS=1 MV2_COMM_WORLD_SIZE=2", "MVAPICH"),
        (POD + "MASTER_ADDR=head", "Kubernetes.*Set WORLD_SIZE"),
        ("TPU_WORKER_HOSTNAMES=a,b", "TPU_WORKER_HOSTNAMES .*Set TPU_WORKER_ID"),
        (SLICE + "MEGASCALE_NUM_SLICES=2", "MEGASCALE_NUM_SLICES .*MEGASCALE_SLICE_ID"),
    ],
)
def test_a_job_of_one_among_several_processes_is_not_silent(stated, words):
    os.environ.update(variables(stated))
    with pytest.warns(RuntimeWarning, match=f"{words}.*WORLD_SIZE=1"):
        assert World.from_env() == World()


@pytest.mark.parametrize(
    ("stated", "keeps_jobs_apart"),
    [
        (TORCHRUN, True),
        (TORCHRUN + "TORCHELASTIC_RUN_ID=none", True),
        (SLICE, True),
        (POD + "WORLD_SIZE=3", True),
        (TORCHRUN + "XLAPLUG_JOB_ID=mine", False),
        (SRUN, False),
        (MPI + "PMIX_NAMESPACE=7", False),
        (HYDRA + "I_MPI_HYDRA_UUID=b046", False),
    ],
)
def test_master_port_tells_jobs_apart_unless_they_have_an_id(stated, keeps_jobs_apart):
    ids = set()
    for port in ("", "29500", "29501"):
        os.environ.update(variables(stated), MASTER_PORT=port)
        world = World.from_env()
        ids.add(world.job_id)
        assert world.port == 8547
    assert len(ids) == (3 if keeps_jobs_apart else 1)


def test_a_rank_with_another_master_port_is_refused(job):
    code = "Coordinator.start().barrier()"
    zero = job.rank(0, 2, code, MASTER_PORT=29500)
    assert "MASTER_PORT" in job.rank(1, 2, code, MASTER_PORT=29501).raises("PermissionDeniedError")
    job.rank(1, 2, code, MASTER_PORT=29500).succeeds()
    zero.succeeds()


@pytest.mark.parametrize("stated", ["", "PMI_RANK=0 PMI_SIZE=8"])
@pytest.mark.filterwarnings("error")
def test_the_shell_of_srun_is_alone(monkeypatch, stated):
    os.environ.update(variables(BATCH + "SLURM_STEP_ID=0 SLURM_PTY_PORT=4000 " + stated))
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
        (HYDRA, "Set MASTER_ADDR", "MASTER_ADDR"),
        (POD + "WORLD_SIZE=3", "Set MASTER_ADDR", "MASTER_ADDR"),
        (POD + "WORLD_SIZE=2", "outside a group of 2", "JOB_COMPLETION_INDEX"),
        (SLICE + SLICES + "MEGASCALE_COORDINATOR_ADDRESS=", "Set MASTER_ADDR", "MASTER_ADDR"),
        (SLICE + SLICES + "TPU_WORKER_ID=3", "from 0 to 2", "TPU_WORKER_ID"),
        (SLICE + SLICES + "MEGASCALE_SLICE_ID=2", "from 0 to 1", "MEGASCALE_SLICE_ID"),
        (SLICE + "WORLD_SIZE=12", r"differs from 3 \(TPU_WORKER_HOSTNAMES\)", "WORLD_SIZE"),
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


NUMBERS = st.sampled_from(["", "0", "1", "2", "4", "-1", "x"])
LISTS = st.sampled_from(["", ",", "a", "a,b", "a:1,a:2", "a:1,a:2,b:1,b:2", "1,1,1", "2,1,1"])
CLUSTER = {
    **dict.fromkeys(variables(TORCHRUN + HYDRA + SLICES + POD), NUMBERS),
    **dict.fromkeys(("TPU_WORKER_ID", "CLOUD_TPU_TASK_ID"), NUMBERS),
    **dict.fromkeys(("TPU_WORKER_HOSTNAMES", "TPU_PROCESS_ADDRESSES", "TPU_PROCESS_BOUNDS"), LISTS),
}


@given(st.fixed_dictionaries({}, optional=CLUSTER))
@pytest.mark.filterwarnings("ignore:.*rank 0 of 1")
def test_any_cluster_is_read_or_refused(stated):
    with mock.patch.dict(os.environ, stated), suppress(errors.InvalidArgumentError):
        world = World.from_env()
        assert 0 <= world.rank < world.size >= world.local_size


def test_every_rank_is_named_even_in_a_long_list():
    assert name_ranks([3]) == "rank 3"
    assert name_ranks([*range(9, 4096), 2, 1, 5]) == "ranks 1, 2, 5, 9-4095"

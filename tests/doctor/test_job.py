import json
import os
import re
import socket
import sys

import pytest

from support.environments import examine, paste
from xlaplug._doctor.agreement import compare
from xlaplug._doctor.job import job_checks

DOCTOR = (sys.executable, "-m", "xlaplug_cli", "doctor")


@pytest.fixture
def in_job(job):
    os.environ.update(RANK="0", WORLD_SIZE="2", XLA_COORDINATOR_PORT=str(job.port))
    return job


def test_where_each_value_came_from(env, job):
    mpi = {"RANK": 1, "SIZE": 4, "LOCAL_RANK": 1, "LOCAL_SIZE": 4}
    os.environ.update({f"OMPI_COMM_WORLD_{name}": str(value) for name, value in mpi.items()})
    os.environ.update(MASTER_ADDR="::1", XLA_COORDINATOR_PORT=str(job.port))
    report = env.examine()
    assert report.faults == []
    for words in ("Open MPI 5", "1 (OMPI_COMM_WORLD_RANK)", "::1 (MASTER_ADDR)"):
        assert words in report["job"].message
    assert f"[::1]:{job.port}" in report["coordinator-ipv6"].message
    assert "refused" in report["coordinator-not-listening"].message


@pytest.mark.parametrize(
    ("stated", "launcher"),
    [
        ("PMI_RANK=1 PMI_SIZE=2 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2", "MPICH"),
        ("PMI_RANK=1 PMI_SIZE=2 MPI_LOCALRANKID=0 I_MPI_HYDRA_UUID=b046", "Intel MPI"),
        ("TPU_WORKER_ID=1 TPU_WORKER_HOSTNAMES=localhost,b.invalid", "a TPU slice"),
        ("JOB_COMPLETION_INDEX=1 WORLD_SIZE=2 MASTER_ADDR=localhost", "Kubernetes"),
        ("RANK=1 WORLD_SIZE=2 TORCHELASTIC_RUN_ID=none", "torchrun"),
        ("RANK=1 WORLD_SIZE=2 TORCHELASTIC_RUN_ID=xlaplug-launch-29500", "`xlaplug launch`"),
    ],
)
def test_the_launcher_is_named(stated, launcher):
    os.environ.update(word.split("=") for word in stated.split())
    (finding,) = job_checks(has_joined=True)
    assert finding.message.startswith(f"A job under {launcher}: rank 1 ")


@pytest.mark.filterwarnings("ignore:FLUX_JOB_SIZE")
def test_a_launcher_that_is_not_read(env):
    os.environ.update(FLUX_TASK_RANK="0", FLUX_JOB_SIZE="4")
    assert env.examine().only("launcher-unused", "FLUX_JOB_SIZE=4").severity == "warning"
    os.environ["WORLD_SIZE"] = "1"
    assert env.examine().faults == []


def test_that_launcher_is_reported_once_under_distributed(job):
    process = job.run(*DOCTOR, "cpu", "--distributed", FLUX_TASK_RANK=0, FLUX_JOB_SIZE=4)
    assert process.end() == 0
    assert (process.out + process.err).count("FLUX_JOB_SIZE=4") == 1


@pytest.mark.parametrize(
    "stated", ["RANK=2 WORLD_SIZE=2", "WORLD_SIZE=4", "LOCAL_RANK=x", "XLA_COORDINATOR_PORT=0"]
)
def test_rank_variables(env, stated):
    paste(f"export {stated}")
    env.cure(env.examine().only("rank-variables", stated.partition("=")[0]))


def test_the_port_is_held(env, in_job):
    with socket.create_server(("127.0.0.1", in_job.port)):
        env.cure(env.examine().only("coordinator-port-held", f"process {os.getpid()}"))


@pytest.mark.parametrize("size", ["1", "2"])
def test_a_rank_that_has_joined_does_not_report_its_own_coordinator(in_job, size):
    os.environ["WORLD_SIZE"] = size
    with socket.create_server(("127.0.0.1", in_job.port)):
        assert "coordinator-port-held" in [finding.id for finding in job_checks(has_joined=False)]
        assert {finding.severity for finding in job_checks(has_joined=True)} <= {"info"}


def test_proxies_are_named_but_not_shown(env, in_job):
    os.environ.update(https_proxy="http://name:hunter22@127.0.0.1:9", no_proxy="kept.invalid")
    report = env.examine()
    assert "127.0.0.1:9" not in str(report.diagnosis)
    env.cure(report.only("coordinator-proxied", "https_proxy"))
    assert os.environ["no_grpc_proxy"] == "localhost,kept.invalid"  # noqa: SIM112


@pytest.mark.slow
@pytest.mark.cluster
@pytest.mark.parametrize(
    ("address", "words"), [("10.77.0.50", "10.77.0.50:8547 failed"), ("a.invalid", "not resolve")]
)
def test_no_way_to_the_coordinator(env, job, network, address, words):
    command = (*network.host(1), *DOCTOR, "--json", "--python", env.python)
    process = job.run(*command, RANK=1, WORLD_SIZE=2, MASTER_ADDR=address)
    assert process.end() == 1
    first = json.loads(process.out)["findings"][0]
    assert (first["id"], words in first["message"]) == ("coordinator-unreachable", True)


def start(job, rank, size, *arguments, **variables):
    variables |= {"RANK": rank, "WORLD_SIZE": size, "XLA_COORDINATOR_PORT": job.port}
    return job.run(*DOCTOR, "cpu", "--distributed", *arguments, **variables)


def test_ranks_that_agree(job):
    launcher = job.launch("-n", 2, "--", *DOCTOR, "cpu", "--distributed")
    assert launcher.end() == 0, launcher.out + launcher.err
    assert launcher.out.count("All 2 ranks reached the coordinator and agree") == 2
    # On a busy machine, the doctor says which step it is still waiting for.
    assert re.fullmatch(r"(\[rank \d\] still .*\n)*", launcher.err)


@pytest.mark.slow
def test_the_odd_rank_out(job):
    ranks = [
        start(job, 0, 3, "--json", CPU_NUM_DEVICES=1),
        start(job, 1, 3, CPU_NUM_DEVICES=2, XLA_FLAGS="--xla_dump_to=rank1"),
        start(job, 2, 3, "--markdown", CPU_NUM_DEVICES=2),
    ]
    assert [process.end() for process in ranks] == [1, 1, 1]
    odd = [row for row in json.loads(ranks[0].out)["agreement"] if row["is_odd"]]
    assert [(row["subject"], row["ranks"]) for row in odd] == [("option cpu_device_count", [0])]
    assert [line.split()[:2] for line in ranks[1].out.splitlines() if "<- odd" in line] == [
        ["1", "0"]
    ]
    assert "| `1` | rank 0 | yes |" in ranks[2].out


@pytest.mark.slow
def test_a_rank_that_does_not_come(job):
    process = start(job, 0, 3, "--json", "--timeout", 4)
    assert process.end() == 1
    assert "ranks 1, 2 of 3" in json.loads(process.out)["findings"][0]["message"]


def test_what_only_some_ranks_have():
    rows = compare([{"libtpu": "1", "errors": "a"}, {"errors": "a"}, {}])
    odd = [(row.subject, row.ranks) for row in rows if row.is_odd]
    assert odd == [("libtpu", [0]), ("errors", [0, 1])]


def test_ranks_with_the_same_errors_do_not_differ():
    assert [row.is_odd for row in compare([{"errors": "a"}] * 2)] == [False]
    assert [row.is_odd for row in compare([{"errors": "a"}, {"errors": "b"}])] == [True, True]


def test_a_shell_that_has_only_some_of_slurms_variables():
    os.environ.update(SLURM_JOB_ID="7", SLURM_STEP_NODELIST="localhost", SLURM_PROCID="0")
    report = examine("cpu")
    assert report.faults == [] and "SLURM_NTASKS or SLURM_LOCALID" in report["job"].message

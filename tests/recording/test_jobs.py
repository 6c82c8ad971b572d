"""The processes of a job share one recording."""

import sys
from textwrap import dedent

import pytest

from support.recordings import PRELUDE, origins_of, record, values_of
from support.spanning import QUIET, START
from xlaplug._recording import read_recording

LAUNCH = (sys.executable, "-m", "xlaplug_cli", "launch", "-n", "2", "--")
RANK = "import xlaplug; rank = xlaplug.World.from_env().rank"
# Rank 1 numbers the shared calls differently, and its copy of the program has another location.
WORK = """
from support.programs import DOUBLE
if rank == 1:
    client.compile(DOUBLE)(np.ones(8, np.float32))
split = '-> (tensor<2xf32> {mhlo.sharding = "{devices=[2]<=[2]}"})'
triple = mesh.compile(scaling(3, f"rank{rank}.py").replace("-> tensor<2xf32>", split))
for _ in range(3):
    (x,) = triple(x)
"""


def tripled(recording):
    return [call for call in recording.calls if call.program.name == "scale"]


def test_a_program_that_spans_processes(tmp_path):
    recording = record(tmp_path, RANK, START, WORK, through=LAUNCH, **QUIET).recording
    calls = tripled(recording)
    assert [values_of(call) for call in calls] == [[[[n], [2 * n]]] for n in (1, 3, 9)]
    assert [(call.number, call.process) for call in calls] == [(n, "ranks 0-1") for n in (1, 2, 3)]
    assert [origins_of(call) for call in calls] == [[None], [(1, 0)], [(2, 0)]]
    assert ([call.process for call in recording.calls][:2], recording.gaps) == (
        ["rank 1", "ranks 0-1"],
        [],
    )
    assert len(recording.programs) == 2


def test_a_range_joins_the_same_call_of_each_rank(tmp_path):
    flags = ["--record-calls", "2-3"]
    recording = record(tmp_path, RANK, START, WORK, through=LAUNCH, flags=flags, **QUIET).recording
    assert [values_of(call) for call in recording.calls] == [[[[3], [6]]]]
    halves = sorted(gap.partition(",")[0] for gap in recording.gaps if "also runs on" in gap)
    assert halves == [f"The recording lacks call {x}" for x in ("2 of rank 1", "3 of rank 0")]


def test_replicas_without_the_others_are_calls_only_if_they_are_independent(tmp_path):
    script = """
        from support.programs import DOUBLE, SUM_OF_TWO_REPLICAS
        for text in (DOUBLE, SUM_OF_TWO_REPLICAS):
            both = client.compile(text, replicas=2, devices=client.all_devices)
            np.array(both.run_per_device([np.full(8, rank, np.float32)])[0][0])
    """
    recording = record(tmp_path, RANK, START, script, through=LAUNCH).recording
    assert [values_of(call) for call in recording.calls] == [[[[0] * 8, [1] * 8]]] * 2
    (tmp_path / "my rec/process-0.log").unlink()
    recording = read_recording(tmp_path / "my rec")
    (call,) = recording.calls
    assert (call.program.replicas, values_of(call)) == (1, [[[int(call.process[-1])] * 8]])
    assert "lacks 1 of its 2 processes" in recording.gaps[0]
    assert "lacks call 2 of rank" in recording.gaps[1]


def test_two_jobs_are_not_mixed(tmp_path):
    twice = ("sh", "-c", 'SCALE=1 "$@" && SCALE=5 "$@"', "sh", *LAUNCH)
    script = """
        x = mesh.put(np.array([1, 2], np.float32) * int(os.environ["SCALE"]), "x")
        mesh.compile(scaling(3))(x)
    """
    recording = record(
        tmp_path, RANK, START, script, through=twice, XLAPLUG_JOB_ID="same", **QUIET
    ).recording
    assert [values_of(call) for call in tripled(recording)] == [[[[1], [2]]], [[[5], [10]]]]


@pytest.mark.parametrize(
    "joining",
    [
        "import xlaplug.jax; xlaplug.jax.initialize_distributed()",
        """
        address = "127.0.0.1:" + os.environ["MASTER_PORT"]
        jax.distributed.initialize(
            address, 2, int(os.environ["RANK"]),
            cluster_detection_method="deactivate", coordinator_bind_address=address,
        )
        """,
    ],
    ids=["xlaplug", "jax"],
)
def test_a_jax_job_on_its_own_cpu(tmp_path, joining):
    script = """
        split = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "x"), jax.P("x"))
        x = jax.make_array_from_callback((4,), split, np.arange(4, dtype=np.float32).__getitem__)
        def total(x):
            return x.sum()
        print("total", jax.jit(total)(x))
    """
    recorded = record(tmp_path, "import jax", joining, script, through=LAUNCH)
    assert (recorded.output.count("total 6.0"), recorded.recording.gaps) == (2, [])
    assert [values_of(call) for call in recorded.calls_of("total")] == [[[[0, 1], [2, 3]]]]
    assert len(recorded.recording.programs) == len({x.program for x in recorded.recording.calls})


def test_jax_ranks_that_join_no_job_stay_alone(tmp_path):
    script = "import jax; print('devices', jax.numpy.add(jax.device_count(), 0))"
    recorded = record(tmp_path, script, through=LAUNCH)
    assert recorded.output.count("devices 1") == 2
    assert sorted(call.process for call in recorded.calls_of("add")) == ["rank 0", "rank 1"]


def test_each_rank_runs_trace_itself(tmp_path, job):
    (script := tmp_path / "work.py").write_text(
        "\n".join(map(dedent, (PRELUDE, RANK, START, WORK)))
    )
    flags = "--output", "/dev/null", "--record", tmp_path / "rec"
    trace = "--", sys.executable, "-m", "xlaplug_cli", "trace", *flags, "--", sys.executable, script
    launcher = job.launch("-n", "2", *trace, XLAPLUG_JOB_ID="same", **QUIET)
    assert launcher.end() == 0, launcher.err
    assert "with 4 call(s) of 2 program(s)" in launcher.err
    again = job.launch("-n", "2", *trace, XLAPLUG_JOB_ID="same")
    assert (again.end(), "already holds a recording" in again.err) == (1, True)
    recording = read_recording(tmp_path / "rec")
    assert (values_of(tripled(recording)[-1]), recording.gaps) == ([[[9], [18]]], [])
    (tmp_path / "rec/rank-0").unlink()
    assert "Of the job's 2 ranks, only these" in read_recording(tmp_path / "rec").gaps[0]

import json
import os
import signal
import sys

import psutil
import pytest
from typer.testing import CliRunner

from support.jobs import eventually, is_gone, script
from support.processes import document_of
from xlaplug_cli.app import app

WITH_CHILDREN = """
    import subprocess
    c = Coordinator.start()
    sleep = ["sleep", "300"]
    subprocess.Popen(sleep), subprocess.Popen(sleep, start_new_session=True)
    if rank == 1:
        for number in (signal.SIGINT, signal.SIGTERM): signal.signal(number, signal.SIG_IGN)
    say("running")
    time.sleep(300)
"""


def run_cli(*arguments, **variables):
    """Run the command in this process. The output of ranks does not reach the result."""
    env = {name: str(value) for name, value in variables.items()}
    return CliRunner().invoke(app, list(map(str, arguments)), env=env, catch_exceptions=False)


def test_one_configured_process_per_chip(job, site, cpu_library):
    site.plugin_package(
        "acme",
        f"""
import os, xlaplug
class Plugin(xlaplug.DevicePlugin):
    library_path = lambda self: {cpu_library!r}
    physical_chip_count = lambda self: 3
    def configure_multiprocess(self, local_rank, local_world_size):
        os.environ["ACME_CHIP"] = f"{{local_rank}}/{{local_world_size}}"
""",
    )
    code = "Coordinator.start().barrier(); print(os.environ['ACME_CHIP'])"
    lines = job.launch(code=code, RANK=7, PJRT_LOCAL_PROCESS_RANK=5).succeeds().splitlines()
    assert sorted(lines) == ["[rank 0] 0/3", "[rank 1] 1/3", "[rank 2] 2/3"]


@pytest.mark.slow
def test_two_jobs_at_once_with_options(job):
    code = "Coordinator.start().barrier(); print(len(xlaplug.create_client().devices))"
    jobs = {n: job.launch("-n", 2, "-o", f"cpu_device_count={n}", code=code) for n in (1, 3)}
    for count, launcher in jobs.items():
        assert launcher.end() == 0
        assert sorted(launcher.out.splitlines()) == [f"[rank {r}] {count}" for r in (0, 1)]


def test_output_keeps_its_lines_and_streams(job):
    code = """
        for i in range(300): say(rank, str(rank) * 9000)
        os.write(2, b"warning\\n")
        os.write(1, b"no newline")
    """
    launcher = job.launch("-n", 2, code=code)
    assert launcher.end() == 0
    for rank in (0, 1):
        lines = [line for line in launcher.out.splitlines() if line.startswith(f"[rank {rank}] ")]
        expected = [f"{rank} {str(rank) * 9000}"] * 300 + ["no newline"]
        assert [line[9:] for line in lines] == expected
    assert sorted(launcher.err.splitlines()) == ["[rank 0] warning", "[rank 1] warning"]


def test_only_rank_0_reads_the_input_and_the_commands_flags_are_its_own(job):
    launcher = job.launch("-n", 2, sys.executable, "-c", "print(len(open(0).readline()))", "-n")
    launcher.go_on()
    assert sorted(launcher.succeeds().splitlines()) == ["[rank 0] 1", "[rank 1] 0"]


@pytest.mark.parametrize(
    ("failure", "status", "message", "hint"),
    [
        ("exit 7", 7, "exited with status 7", ""),
        (
            "kill -KILL $$",
            137,
            "was killed by SIGKILL",
            " If nobody sent that signal, check the system's log for a lack of memory.",
        ),
    ],
)
def test_a_failure_stops_the_rest(failure, status, message, hint):
    result = run_cli("launch", "-n", 3, "sh", "-c", f"[ $RANK = 2 ] && {failure}; exec sleep 300")
    assert result.exit_code == status
    assert result.stderr == f"error: Rank 2 {message}. The other ranks were stopped.{hint}\n"


@pytest.mark.parametrize("manager", ["", "closing"])
@pytest.mark.slow
def test_the_rank_that_failed_first_is_named_though_it_exits_last(job, manager):
    code = f"""
        import atexit
        from contextlib import closing
        if rank == 1: atexit.register(time.sleep, 1.5)
        with {manager}(Coordinator.start()) as c:
            sys.exit(7) if rank == 1 else c.barrier()
    """
    launcher = job.launch("-n", 2, "--json", "--grace", 30, code=code)
    assert launcher.end() == 7
    outcome = json.loads(launcher.out)
    assert (outcome["failed_rank"], outcome["statuses"]) == (1, [1, 7])
    assert "[rank 0] raised RankFailedError 1" in launcher.err


@pytest.mark.slow
def test_a_failed_rank_that_cannot_exit_is_named(job):
    code = """
        import threading
        with Coordinator.start() as c:
            if rank: threading.Thread(target=time.sleep, args=[300]).start(), 1 / 0
            c.barrier()
    """
    launcher = job.launch("-n", 2, "--grace", 0.2, code=code)
    assert launcher.end() == 1
    assert "error: Rank 1 (process" in launcher.err


@pytest.mark.slow
def test_a_fault_that_the_job_recovered_from_is_not_reported(job):
    code = """
        try:
            with Coordinator.start() as c: 1 / 0 if rank else c.barrier()
        except Exception:
            Coordinator.start().barrier()
        time.sleep(300) if rank else sys.exit(7)
    """
    assert job.launch("-n", 2, code=code).end() == 7


@pytest.mark.slow
def test_a_slow_reader_gets_whole_lines(job):
    writer = "print(('x' * 96 + 'END' + chr(10)) * 1500, end='')"
    pipeline = '"$0" -m xlaplug_cli launch -n 2 "$0" -c "$1" | (sleep 2; cat)'
    lines = job.run("sh", "-c", pipeline, sys.executable, writer).succeeds().splitlines()
    assert (len(lines), {line[9:] for line in lines}) == (3000, {"x" * 96 + "END"})


def test_with_standard_output_closed(job):
    job.run("sh", "-c", '"$0" -m xlaplug_cli launch echo lost >&- <&-', sys.executable).succeeds()


@pytest.mark.parametrize(
    ("number", "status"),
    [
        (signal.SIGINT, 130),
        pytest.param(signal.SIGTERM, 143, marks=pytest.mark.slow),
        (signal.SIGKILL, -9),
    ],
)
def test_no_process_is_left_behind(job, number, status):
    launcher = job.launch("-n", 2, "--grace", 0.3, code=WITH_CHILDREN)
    launcher.hear("running", times=2)
    descendants = launcher.handle.children(recursive=True)
    assert len(descendants) == 8
    os.killpg(launcher.popen.pid, number)
    assert launcher.end() == status
    eventually(lambda: all(map(is_gone, descendants)))


def test_the_supervisors_death_ends_the_ranks(job):
    launcher = job.launch("-n", 2, "--", "sh", "-c", "sleep 300 & echo running; wait")
    launcher.hear("running", times=2)
    descendants = launcher.handle.children(recursive=True)
    launcher.handle.children()[0].kill()
    assert launcher.end() == 1
    assert "supervises the ranks was killed by SIGKILL" in launcher.err
    eventually(lambda: all(map(is_gone, descendants)))


def test_a_successful_job_leaves_no_process_behind(job):
    output = job.launch("--", "sh", "-c", "setsid sleep 300 & echo $!").succeeds()
    assert not psutil.pid_exists(int(output.split()[-1]))


def test_a_reader_that_goes_away_ends_the_job(job):
    pipeline = job.run(
        "sh", "-c", '"$0" -m xlaplug_cli launch -n 2 yes | head -n 1', sys.executable
    )
    assert pipeline.succeeds().endswith("] y\n")


@pytest.mark.slow
def test_sigterm_lets_ranks_checkpoint(job):
    code = """
        c = Coordinator.start(preemption_sync=True)
        say("training")
        step = next(step for step in range(10**9) if c.reached_sync_point(step))
        say("saved", step)
    """
    launcher = job.launch("-n", 2, "--grace", 60, code=code)
    launcher.hear("training", times=2)
    launcher.handle.terminate()
    assert launcher.end() == 143
    first, second = (line.split()[-1] for line in launcher.out.splitlines() if "saved" in line)
    assert first == second


SAVING = """
    signal.signal(signal.SIGTERM, lambda *_: (time.sleep({}), say("saved"), os._exit(0)))
    say("training")
    time.sleep(300)
"""


@pytest.mark.parametrize("wrapper", [(), ("sh", "-c", '"$@"; true', "sh")], ids=["bare", "script"])
@pytest.mark.parametrize(("seconds", "grace", "killed"), [(1, 60, []), (300, 2, [1])])
def test_a_rank_is_killed_only_after_the_grace_and_is_named(job, wrapper, seconds, grace, killed):
    command = (*wrapper, sys.executable, "-c", script(SAVING.format(f"rank * {seconds}")))
    launcher = job.launch("-n", 2, "--grace", grace, "--json", "--", *command)
    eventually(lambda: launcher.err.count("training") == 2)
    launcher.handle.terminate()
    assert launcher.end() == 143
    outcome = json.loads(launcher.out)
    assert (outcome["killed_ranks"], launcher.err.count("saved")) == (killed, 2 - len(killed))
    if killed:
        assert "Rank 1 was killed with SIGKILL after the grace period of 2 s" in outcome["message"]
        assert "--grace" in outcome["message"]
    else:
        assert outcome["message"] == "Stopped by SIGTERM."


def test_ranks_that_are_killed_after_a_failure_are_named(job):
    code = """
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        say("running")
        time.sleep(300) if rank else sys.exit(input() or 7)
    """
    launcher = job.launch("-n", 3, "--grace", 0.1, code=code)
    launcher.hear("running", times=3)
    launcher.go_on()
    assert launcher.end() == 7
    for words in ("Rank 0 exited with status 7", "Ranks 1, 2 were killed", "--grace"):
        assert words in launcher.err


def test_a_second_ctrl_c_does_not_blame_the_grace(job):
    code = "signal.signal(signal.SIGINT, lambda *_: say('no')); say('running'); time.sleep(300)"
    launcher = job.launch("-n", 1, "--grace", 300, code=code)
    for text in ("running", "] no"):
        launcher.hear(text)
        launcher.handle.send_signal(signal.SIGINT)
    assert launcher.end() == 130
    assert launcher.err.endswith("Rank 0 was killed with SIGKILL at the second Ctrl-C.\n")


def test_launchers_on_several_hosts_share_an_id_if_they_share_master_port():
    def job_id(node, **variables):
        flags = ("--nnodes", 2, "--node-rank", node, "--address", "a", "--dry-run", "--json")
        plan = document_of(run_cli("launch", *flags, **variables))
        return plan["ranks"][0]["variables"]["XLAPLUG_JOB_ID"]

    assert job_id(0) == job_id(1) == job_id(1, MASTER_PORT=29500)
    assert job_id(0) != job_id(1, MASTER_PORT=29501) == job_id(0, MASTER_PORT=29501)


def test_dry_run_of_a_second_node(machine, tmp_path):
    machine.gpus(4)
    marker = tmp_path / "ran"
    arguments = ["launch", "--plugin", "cuda", "--nnodes", "2", "--node-rank", "1", "--dry-run"]
    arguments += ["--address", "[fd00::1]:9000"]
    plan = document_of(run_cli(*arguments, "--json", "touch", marker, CUDA_VISIBLE_DEVICES="3,1"))
    assert [(rank["rank"], rank["device"]) for rank in plan["ranks"]] == [(2, "3"), (3, "1")]
    last = plan["ranks"][1]
    assert (last["options"]["visible_devices"], last["options"]["num_nodes"]) == ([1], 4)
    assert last["variables"]["MASTER_ADDR"] == "fd00::1"
    assert last["variables"]["XLA_COORDINATOR_PORT"] == "9000"
    rows = run_cli(*arguments, "touch", marker).stdout.splitlines()
    assert rows[4].split()[:3] == ["7", "cuda:3", "RANK=7"]
    assert not marker.exists()


def test_dry_run_of_tpus(machine):
    machine.tpus(4)
    plan = document_of(run_cli("launch", "--plugin", "tpu", "--dry-run", "--json"))
    assert [rank["device"] for rank in plan["ranks"]] == list("0123")
    assert plan["ranks"][3]["variables"]["TPU_PROCESS_PORT"] == "8479"
    shared = run_cli("launch", "--plugin", "tpu", "-n", "4", "--dry-run", TPU_VISIBLE_CHIPS=2)
    assert "4 ranks share the chip tpu:2" in shared.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("", 2, "Give a command"),
        ("-n 0 true", 2, "number of processes is 0"),
        ("--nnodes 2 --address a true", 2, "node rank"),
        ("--nnodes 2 --node-rank 2 --address a true", 2, "node rank is 2"),
        ("--nnodes 2 --node-rank 1 true", 2, "needs an address"),
        ("--plugin tpu true", 1, "has no chips"),
        ("--plugin cuda -n 3 true", 1, "Rank 2 cannot be set up"),
        ("-o cpu_device_cont=2 true", 1, "Did you mean"),
        ("train.py", 1, "python train.py"),
    ],
)
def test_wrong_arguments(machine, arguments, status, message):
    machine.gpus(2)
    result = run_cli("launch", *arguments.split(), COLUMNS=200)
    assert (result.exit_code, message in result.stderr) == (status, True), result.stderr


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("job.py", "looked up on PATH. Put the interpreter first: python job.py"),
        ("job.sh", "looked up on PATH. Give its path: ./job.sh"),
        ("./job.sh", "The file exists, but its interpreter does not."),
    ],
)
def test_a_file_that_exists_is_not_called_missing(tmp_path, monkeypatch, command, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / command).write_bytes(b"#!/bin/sh\r\n")
    (tmp_path / command).chmod(0o755)
    result = run_cli("launch", command, COLUMNS=200)
    assert (result.exit_code, message in result.stderr) == (1, True), result.stderr

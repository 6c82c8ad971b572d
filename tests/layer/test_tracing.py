import json
import os
import shutil
import signal
import sys

import pytest

from support.command_line import call_cli
from support.processes import run_cli
from support.programs import DOUBLE
from xlaplug import layer

PUT = "PJRT_Client_BufferFromHostBuffer"


def calls_in(run, name=None):
    calls = (x for x in run["events"] if x["ph"] == "X" and x.get("cat") != "execution")
    return [x for x in calls if name in (None, x["name"])]


def test_a_program_that_does_not_use_xlaplug(trace, caller, cpu_library):
    run = trace(caller, cpu_library, "threads")
    assert (run["exit_status"], run["plugins"]) == (
        0,
        [{"library": cpu_library, "api_version": "0.81"}],
    )
    assert (run["compiles"]["count"], run["in_flight"]) == (1, [])
    assert run["bytes"] == {"to_device": 32 * 4052, "to_host": 32, "between_devices": 0}
    puts = calls_in(run, PUT)
    assert (len(puts), len({x["tid"] for x in puts}), puts[0]["args"]) == (4052, 5, {"bytes": 32})
    (compile_,) = calls_in(run, "PJRT_Client_Compile")
    assert compile_["dur"] == pytest.approx(run["compiles"]["seconds"] * 1e6)
    assert 0 < compile_["ts"] + compile_["dur"] <= min(x["ts"] for x in puts)


def test_a_program_that_is_linked_against_its_plugin(trace, build_caller, fake):
    run = trace(build_caller("-DLINKED", fake), "", "none")
    assert (run["exit_status"], run["by_name"][PUT]["calls"]) == (0, 52)


def test_another_installations_layer_is_not_counted_again(trace, caller, fake, tmp_path):
    other = shutil.copy(layer.library_path(), tmp_path)
    run = trace(caller, other, "none", XLAPLUG_LAYER_PLUGIN=fake)
    assert (run["processes"], len(run["plugins"]), run["by_name"][PUT]["calls"]) == (1, 1, 52)


def test_a_signal_to_the_whole_group_arrives_once(job, tmp_path):
    code = """
import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
print("ready", flush=True)
signal.sigwait([signal.SIGUSR1])
sys.exit(9 if signal.sigtimedwait([signal.SIGUSR1], 0.3) else 4)
"""
    command = ["trace", "--output", tmp_path / "t.json", sys.executable, "-c", code]
    process = job.run(sys.executable, "-m", "xlaplug_cli", *command)
    process.hear("ready")
    os.killpg(process.popen.pid, signal.SIGUSR1)
    assert process.end() == 4


def test_a_long_run_keeps_its_start_and_end_and_counts_everything(trace, caller, fake):
    run = trace(caller, fake, "long", flags=["--limit", "100"])
    names = [x["name"] for x in sorted(calls_in(run), key=lambda x: x["ts"])]
    assert (len(names), names[0], names[-1]) == (
        100,
        "PJRT_Plugin_Initialize",
        "PJRT_Client_Destroy",
    )
    assert (run["calls_kept"], run["by_name"][PUT]["calls"]) == (100, 20052)


def test_a_forked_child_has_its_own_record(trace, caller, fake):
    run = trace(caller, fake, "fork")
    pids = [x["pid"] for x in calls_in(run, PUT)]
    assert sorted(map(pids.count, set(pids))) == [7, 52]


def test_a_crash_names_the_call_and_its_options(trace, fake):
    options = {"a": 'é"\n', "b": 0.5, "c": [1, 2], "d": True}
    script = f"import xlaplug; xlaplug.create_client({str(fake)!r}, {options!r})"
    run = trace(sys.executable, "-c", script, FAKE_PJRT_FAULT="PJRT_Client_Create:abort")
    assert (run["exit_status"], run["ending"]) == (128 + signal.SIGABRT, "was killed by SIGABRT")
    assert [x["function"] for x in run["in_flight"]] == ["PJRT_Client_Create"]
    (create,) = calls_in(run, "PJRT_Client_Create")
    assert create["args"] == {"options": options, "in_flight": True}


def test_a_job_with_two_plugins_errors_and_a_status(trace, fake):
    script = f"""
import sys, xlaplug
client, other = xlaplug.create_client("cpu"), xlaplug.create_client({str(fake)!r})
client.put(client.put([1.0] * 10), client.devices[1]), client.devices[0].memory_stats()
xlaplug.Coordinator.start().barrier()
try:
    other.compile({DOUBLE!r})
except xlaplug.Error:
    sys.exit(5 * xlaplug.World.from_env().rank)
"""
    launch = [sys.executable, "-m", "xlaplug_cli", "launch", "-n", "2", "--"]
    run = trace(*launch, sys.executable, "-c", script, FAKE_PJRT_FAULT="PJRT_Client_Compile:3")
    assert (run["exit_status"], run["processes"], len(run["plugins"])) == (5, 2, 2), run["output"]
    titles = sorted(x["args"]["name"][:7] for x in run["events"] if x["ph"] == "M")
    assert (titles, run["bytes"]["between_devices"]) == (["rank 0:", "rank 1:"], 160)
    assert run["by_name"]["PJRT_Device_MemoryStats"]["unimplemented"] == 2
    failed = calls_in(run, "PJRT_Client_Compile")[0]
    assert (failed["cat"], failed["args"]["code"]) == ("libpjrt_fake.so", 3)
    assert "failed on request" in failed["args"]["error"]


def test_a_signal_reaches_the_command_and_the_trace_is_written(job, caller, fake, tmp_path):
    command = ["trace", "--output", tmp_path / "t.json", caller, fake, "none"]
    fault = "PJRT_Buffer_Destroy:block"
    process = job.run(sys.executable, "-m", "xlaplug_cli", *command, FAKE_PJRT_FAULT=fault)
    process.hear("8")
    process.popen.terminate()
    assert (process.end(), process.out) == (128 + signal.SIGTERM, "8\n")
    assert "was killed by SIGTERM" in process.err
    assert json.loads((tmp_path / "t.json").read_text())["traceEvents"]


def test_the_summary_as_text(caller, fake, tmp_path):
    result = run_cli("trace", "--output", tmp_path / "t.json", "--validate", caller, fake, "twice")
    assert result.returncode == 1
    for words in ("Compiles", "1.625 KiB to device", "error V2"):
        assert words in result.stderr


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [("true", 0, "loaded no PJRT plugin"), ("train.py", 1, "python train.py")],
)
def test_a_command_that_leaves_nothing_to_trace(tmp_path, command, status, words):
    result = run_cli("trace", "--output", tmp_path / "t.json", command)
    assert (result.returncode, words in result.stderr) == (status, True), result.stderr


def test_an_output_in_a_missing_folder_is_rejected(tmp_path):
    result = call_cli("trace", "--output", tmp_path / "none" / "t.json", "true")
    assert (result.returncode, "Cannot write" in result.stderr) == (1, True), result.stderr


def test_a_command_is_required():
    result = call_cli("trace")
    assert (result.returncode, "Give a command" in result.stderr) == (2, True), result.stderr

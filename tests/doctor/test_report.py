"""Tests the report's text, a plugin's own checks, flags, and the real JAX."""

import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from support.environments import examine, paste
from support.processes import document_of, run_cli
from xlaplug._doctor.flags import flag_syntax

ROOT = Path(__file__).parents[2]
SKIP_PROBE = "checkup.skip_probe('it is cold')"
SIZE_ERROR = "Unexpected PJRT_ExecuteOptions size: expected 112, got 80."


@pytest.fixture
def with_checks(site, cpu_library):
    def install(*bodies):
        checks = "".join(f"def check{i}(checkup):\n    {body}\n" for i, body in enumerate(bodies))
        site.plugin_package(
            "acme",
            f"""
import os, time, xlaplug
from xlaplug.checks import Finding, shell
{checks}
class Plugin(xlaplug.DevicePlugin):
    priority = 0
    is_accelerator = False
    library_path = lambda self: {cpu_library!r}
    doctor_checks = lambda self: [{", ".join(f"check{i}" for i in range(len(bodies)))}]
""",
        )

    return install


def test_the_checks_go_on_after_one_has_crashed(with_checks):
    with_checks("os.abort()", SKIP_PROBE)
    report = examine("acme", end_to_end=True)
    report.only("check-crashed", "check0 of acme", "SIGABRT")
    assert "since it is cold" in report["probe-skipped"].message


@pytest.mark.slow
def test_a_check_that_crashes_is_one_finding(with_checks):
    bodies = ("1 / 0", "os.abort()", "time.sleep(600)", "yield 'text'", "Finding('a', 'bad', '')")
    # On a busy machine, the probe would not finish within the short time limit.
    with_checks(*bodies, "yield Finding('acme-cold', 'warning', 'Cold.', 'Warm it.')", SKIP_PROBE)
    report = examine("acme", timeout=3, end_to_end=True)
    assert report.faults == ["check-crashed"] * 5 + ["acme-cold"]
    for finding, words in zip(
        report.findings,
        ("ZeroDivision", "SIGABRT", "in time", "not a Finding", "malformed"),
        strict=False,
    ):
        assert (words in finding.message, finding.plugin) == (True, "acme")


def test_consequences_fold_under_their_cause(with_checks):
    with_checks(
        "yield Finding('effect', 'error', 'It stalls.', 'Wrong advice.')",
        "yield Finding('middle', 'error', 'It is slow.', 'Also wrong.', explains=['effect'])",
        "yield Finding('root', 'warning', 'It is cold.', 'Warm it.', explains=['middle'])",
    )
    lines = run_cli("doctor", "acme").stdout.split("\n\n")[1].splitlines()
    assert [line.split(None, 1) for line in lines] == [
        ["error", "[root] It is cold."],
        ["Fix:", "Warm it."],
        ["So:", "It stalls."],
        ["So:", "It is slow."],
    ]


def test_odd_text_stays_text_and_secrets_stay_out(with_checks):
    odd = "/a [bold] `b` ``` $(c) it's\\x1b[2J " + "long " * 20
    with_checks(
        f"""yield Finding('odd', 'warning', "{odd}" + os.environ['HF_TOKEN'] + os.environ['DB'],"""
        f""" 'Set it.', command=shell.export('ODD', "{odd}".replace(chr(27), '')))""",
        SKIP_PROBE,
    )
    variables = {"HF_TOKEN": "hf_abc123def", "DB": " db://me:hunter2@host", "COLUMNS": 60}
    text, markdown, as_json = (
        run_cli("doctor", "acme", *flags, **variables) for flags in ([], ["--markdown"], ["--json"])
    )
    for output in (text.stdout, markdown.stdout, as_json.stdout):
        assert "[bold] `b`" in output
        assert not re.search("hf_abc|hunter2|\x1b", output)
    assert "\n````text\n/a [bold]" in markdown.stdout
    (line,) = [line for line in text.stdout.splitlines() if "export ODD" in line]
    paste(line)
    assert os.environ["ODD"] == odd.replace("\\x1b", "")
    assert document_of(as_json)["findings"][0]["fix"] == f"Set it.\n{line.strip()}"


def test_a_password_that_is_a_common_word_spoils_no_command(env):
    env.jax("0.10.2", jaxlib="0.9.0")
    os.environ["DB_PASSWORD"] = "python"
    assert "/bin/python" in env.examine().only("version-skew").command


@pytest.mark.slow
def test_a_long_step_shows_on_a_terminal(with_checks):
    with_checks("time.sleep(1.5)")
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "xlaplug_cli", "doctor", "acme"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs):
        os.close(theirs)
        shown = b""
        with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
            while data := terminal.read(4096):
                shown += data
    assert b"checking check0 of acme ..." in shown and shown.endswith(b"\r\x1b[K")


FAST_MATH, LEVEL = "--xla_cpu_enable_fast_math", "--xla_backend_optimization_level"
MISWRITTEN_FLAGS = [
    ("xla_cpu_enable_fast_math=false", "setting-malformed", f"{FAST_MATH}=false"),
    ("'\u2013xla_cpu_enable_fast_math=true'", "setting-malformed", f"{FAST_MATH}=true"),
    (f"{LEVEL} 1", "setting-malformed", f"{LEVEL}=1"),
    (f"{LEVEL}=1 {LEVEL}=2", "settings-contradict", f"{LEVEL}=2"),
]


@pytest.mark.parametrize(("flags", "name", "kept"), MISWRITTEN_FLAGS)
def test_miswritten_flags_are_repaired(flags, name, kept):
    os.environ["XLA_FLAGS"] = flags
    (finding,) = flag_syntax(["XLA_FLAGS"])
    paste(finding.command)
    assert (finding.id, os.environ["XLA_FLAGS"]) == (name, kept)
    assert list(flag_syntax(["XLA_FLAGS"])) == []


# Each case starts the real XLA several times.
@pytest.mark.parametrize(
    ("flags", "name", "kept"),
    [
        (f"{FAST_MATH}=false --xla_no_such=1", "flag-refused", f"{FAST_MATH}=false"),
        pytest.param(f"{FAST_MATH}=maybe", "flag-refused", None, marks=pytest.mark.slow),
        MISWRITTEN_FLAGS[0],
        *(pytest.param(*case, marks=pytest.mark.slow) for case in MISWRITTEN_FLAGS[1:]),
    ],
)
def test_flags_and_their_printed_fix(flags, name, kept):
    os.environ["XLA_FLAGS"] = flags
    paste(examine("cpu").only(name, "XLA_FLAGS").command)
    assert (examine("cpu").faults, os.environ.get("XLA_FLAGS")) == ([], kept)


@pytest.mark.parametrize("in_file", [False, True])
def test_the_probe_leaves_no_dump(tmp_path, in_file):
    flags = f"--xla_dump_to={tmp_path}/dump"
    (tmp_path / "flags").write_text(flags)
    os.environ["XLA_FLAGS"] = str(tmp_path / "flags") if in_file else flags
    assert examine("cpu").faults == []
    assert not (tmp_path / "dump").exists()


@pytest.mark.slow
def test_the_real_jax_with_a_platform_that_is_not_there():
    os.environ["JAX_PLATFORMS"] = "acme"
    paste(examine().only("jax-failed", "jax.devices()", "No plugin with the name 'acme'").command)
    report = examine()
    assert (report.faults, "picks cpu" in report["jax-backend"].message) == ([], True)


def test_a_struct_size_that_jax_and_the_plugin_disagree_on(env, working_plugin):
    env.jax(
        "0.4.30", module=f"__version__ = '0'\ndef devices(): raise RuntimeError({SIZE_ERROR!r})"
    )
    library = "jax_plugins/acme/libacme.so"
    env.package("acme-pjrt", "7.0", files=[library])
    (env.site / library).write_bytes(working_plugin.read_bytes())
    env.examine().only("api-mismatch", "acme-pjrt 7.0 implements PJRT API 0.81", "jaxlib 0.4.30")


def test_a_jax_that_hangs(env):
    env.jax("0.10.2", module="import time; time.sleep(600)")
    env.examine(timeout=1).only("jax-import-failed", "import jax", "no answer within 1 s")


def test_the_table_of_ids_is_complete():
    sources = [*ROOT.glob("core/**/*.py"), *ROOT.glob("plugins/**/*.py")]
    code = "\n".join(path.read_text() for path in sources if "Finding" in path.read_text())
    id_ = r'"([a-z]+(?:-[a-z]+)+|job)"'
    places = (rf"(?:Finding|_error)\(\s*{id_}", rf"\bkind(?:, \w+)* = \(?\s*{id_}")
    places += (rf"\(\d, {id_}", rf"_setting\(checkup, {id_}", rf"-\w+\" if .* else {id_}")
    used = {name for place in places for name in re.findall(place, code)}
    rows = re.findall(
        r"^\| (`[a-z-]+`.*?) \|",
        (ROOT / "docs/doctor.md").read_text().split("## Findings")[1],
        re.M,
    )
    documented = re.findall(r"`([a-z-]+)`", " ".join(rows))
    assert (set(documented) ^ used, len(documented)) == (set(), len(used))


def test_the_debug_log_has_the_decisions_of_every_child():
    result = run_cli("doctor", "cpu", "--json", "-o", "cpu_device_count=1", XLAPLUG_DEBUG=1)
    assert json.loads(result.stdout)["findings"][0]["id"] == "plugin-works"
    (examiner,) = re.findall(r"xlaplug\[(\d+)\]: The doctor is checking flags", result.stderr)
    (probe,) = re.findall(r"xlaplug\[(\d+)\]: The option cpu_device_count", result.stderr)
    assert examiner != probe

"""tests/gpu/hardware_report.py in a stand-in checkout, whose steps can be made to misbehave.

tests/gpu/rehearse.py runs it on the real one.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from gpu.reporting.step import Step
from support.machine import write
from xlaplug import layer

GPU_FOLDER = Path(__file__).parents[1] / "gpu"

PYPROJECT = """
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
"""
BACKEND = """
import os, zipfile

def build_wheel(folder, *_, **__):
    exec(os.environ.get("BUILD", ""))
    with zipfile.ZipFile(f"{folder}/xlaplug-9-py3-none-any.whl", "w") as wheel:
        wheel.write("command.py", "xlaplug/__init__.py")
        for name, text in {
            "METADATA": "Metadata-Version: 2.1\\nName: xlaplug\\nVersion: 9",
            "WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true",
            "RECORD": "",
            "entry_points.txt": "[console_scripts]\\nxlaplug = xlaplug:main",
        }.items():
            wheel.writestr(f"xlaplug-9.dist-info/{name}", text)
    return "xlaplug-9-py3-none-any.whl"
"""
COMMAND = """
import os, sys
__version__ = "9"

def main():
    if sys.argv[1] == "doctor":
        return exec(os.environ.get("DOCTOR", ""))
    with open(sys.argv[-1], "w") as junit:
        client = os.environ.get("CLIENT", "")
        junit.write(f'<s><testcase name="table-1: x"/><testcase name="client-1: x">{client}')
        junit.write("</testcase></s>")
"""
TEST = """
import os, pytest

@pytest.mark.hardware
def test_it():
    exec(os.environ.get("TEST", ""))
"""
REUSE_BYTECODE = """
import sys
if sys.orig_argv[1:3] in (["-m", "pip"], ["-m", "pytest"]):
    # Without a prefix, bytecode would go into the checkout, which a test must be able to see.
    sys.dont_write_bytecode = sys.pycache_prefix is not None
    sys.pycache_prefix = None
"""
# It ignores an interrupt, as a call into a driver does, and has a child in another group.
HANG = """
import os, signal, subprocess, time
signal.signal(signal.SIGINT, signal.SIG_IGN)
child = subprocess.Popen(["sleep", "100"], start_new_session=True)
print("hanging", os.getpid(), child.pid, flush=True)
open(os.environ["HANGING"], "w").close()
time.sleep(100)
"""


@pytest.fixture
def checkout(tmp_path, site):
    root = tmp_path / "a checkout"
    skipped = shutil.ignore_patterns("test_*", "conftest.py", "__pycache__")
    shutil.copytree(GPU_FOLDER, root / "tests/gpu", ignore=skipped)
    for path, text in {
        "pyproject.toml": PYPROJECT,
        "backend.py": BACKEND,
        "command.py": COMMAND,
        "tests/gpu/test_it.py": TEST,
        "tests/gpu/reporting/machine.py": """print('{"GPU": "A GPU", "Driver": "5|80"}')""",
        "tests/benchmarks/calls.py": "import os; exec(os.environ.get('BENCHMARK', ''))",
    }.items():
        write(root / path, text)
    # The script looks for these, and the stand-in build uses none of them.
    for package in ("jax_plugins/xla_cuda13", "pybind11", "scikit_build_core", "cmake", "ninja"):
        site.file(f"{package}/__init__.py")
    # The script has Python compile pip and pytest anew, which would take most of each test's time.
    site.file("sitecustomize.py", REUSE_BYTECODE)
    os.environ["HANGING"] = str(tmp_path / "hanging")
    return root


def start(checkout, *arguments, python=(sys.executable,), **variables):
    return subprocess.Popen(
        [*python, "tests/gpu/hardware_report.py", "--output", "../out/report.md", *arguments],
        cwd=checkout,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(checkout, process):
    """Return the exit status, each step's verdict and result, and the report."""
    process.communicate(timeout=200)
    report = (checkout.parent / "out/report.md").read_text()
    rows = re.findall(r"^\| (\w+) \| ([\w ]+) \| [\d.]+ s \| (.*) \|$", report, re.MULTILINE)
    return process.returncode, {step: f"{verdict}: {note}" for step, verdict, note in rows}, report


def run(checkout, *arguments, **settings):
    return finish(checkout, start(checkout, *arguments, **settings))


def assert_ended(output):
    for pid in re.search(r"^hanging (\d+) (\d+)", output, re.MULTILINE).groups():
        deadline = time.monotonic() + 20
        with suppress(psutil.NoSuchProcess):
            while psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline
                time.sleep(0.01)


def test_a_run_that_passes_leaves_only_its_report(checkout):
    before = sorted(checkout.rglob("*"))
    status, steps, report = run(
        checkout,
        "--header",
        layer.include_path() / "pjrt_c_api.h",
        BUILD=f"assert os.environ['XLAPLUG_PJRT_INCLUDE_DIR'] == {str(layer.include_path())!r}",
        BENCHMARK="assert 'JAX_PLATFORMS' not in os.environ; os.write(1, b'``` \\xff')",
    )
    assert (status, len(steps), steps["Build"]) == (0, 7, "passed: It built xlaplug 9."), report
    assert steps["Tests"] == "passed: 1 passed, 0 failed, 0 skipped."
    assert "| GPU | A GPU |\n| Driver | 5\\|80 |" in report
    assert "\n``` \ufffd\n````\n" in report
    assert "SIMULATED" not in report
    assert sorted(checkout.rglob("*")) == before


@pytest.mark.slow
def test_it_continues_after_a_failure_and_does_not_count_a_skip_as_a_pass(checkout):
    status, steps, report = run(
        checkout,
        DOCTOR="print('last words', flush=True); os.kill(os.getpid(), 9)",
        CLIENT="<skipped/>",
        TEST="pytest.skip()",
    )
    assert (status, "last words" in report, "**FAILED.** 4 of 7" in report) == (1, True, True)
    assert steps["Doctor"].startswith("FAILED: It was killed")
    assert steps["Check"].startswith("FAILED: No client was created")
    assert steps["Benchmark"].startswith("passed")
    assert steps["Tests"].startswith("FAILED: Nothing ran")


@pytest.mark.slow
def test_failed_and_deselected_tests(checkout):
    assert run(checkout, TEST="1 / 0")[1]["Tests"] == "FAILED: 0 passed, 1 failed, 0 skipped."
    write(checkout / "tests/gpu/test_it.py", "def test_unmarked(): assert True")
    assert run(checkout)[1]["Tests"].startswith("FAILED: Nothing ran")


@pytest.mark.slow
def test_a_build_that_hangs_is_stopped_and_reported(checkout):
    status, steps, _ = run(checkout, "--time-limit", "6", BUILD="import time; time.sleep(100)")
    assert (status, steps["Build"][:40]) == (1, "FAILED: It was stopped at its limit of 2")
    assert steps["Doctor"] == steps["Tests"] == "not run: xlaplug was not built."


def test_what_is_missing_is_named(checkout):
    shutil.copy(GPU_FOLDER / "reporting/machine.py", checkout / "tests/gpu/reporting")
    status, steps, report = run(
        checkout,
        python=(sys.executable, "-S"),
        **dict.fromkeys(("PYTHONPATH", "CUDA_VISIBLE_DEVICES", "XLAPLUG_PJRT_INCLUDE_DIR"), ""),
        CXX="no-such-compiler",
    )
    assert (status, "| GPU | none |" in report) == (1, True)
    assert steps["Machine"].startswith("FAILED: The driver reports no GPU")
    for words in ("pyelftools", "--wheel", "jax[cuda13]", "C++ compiler", "--header"):
        assert words in steps["Requirements"]
    assert steps["Build"].startswith("FAILED")
    assert "No module named pip" in report


@pytest.mark.slow
def test_a_signal_ends_the_step_and_leaves_a_report(checkout):
    process = start(checkout, DOCTOR=HANG)
    while not os.path.exists(os.environ["HANGING"]):
        assert process.poll() is None
        time.sleep(0.02)
    process.send_signal(signal.SIGTERM)
    status, steps, report = finish(checkout, process)
    assert (status, steps["Doctor"]) == (1, "FAILED: The script was interrupted.")
    assert steps["Check"].startswith("not run")
    assert_ended(report)


def test_a_step_that_crashes_leaves_no_process(tmp_path):
    step, script = Step("Crash"), "sleep 100 & echo hanging $$ $!; kill -9 $$"
    step.perform(lambda shell: shell.run("sh", "-c", script), 60, tmp_path, os.environ)
    assert step.verdict == "FAILED"
    assert_ended(step.output)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("--header", "tests"), "neither pjrt_c_api.h nor its folder"),
        (("--wheel", "tests"), "neither a .whl file nor a folder"),
        (("--time-limit", "nan"), "seconds above 0"),
        (("--output", "tests"), "Choose another --output"),
    ],
)
def test_wrong_usage(checkout, arguments, words):
    process = start(checkout, *arguments)
    assert (words in process.communicate()[0], process.returncode) == (True, 2)
    assert not (checkout.parent / "out").exists()

"""What each step does. It returns a sentence on what it found, or raises StepFailedError."""

import json
import os
import sys
import sysconfig
import venv
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from computed_rules import COMPUTED_RULES

from reporting.step import Shell, StepFailedError

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parents[2]
_SIMULATED_GPU = "NVIDIA Simulated GPU"
_RUN_WITHOUT_CHECKING = """
import numpy as np, xlaplug
from xlaplug._programs.self_test import SELF_TEST
client = xlaplug.create_client("cuda")
np.asarray(client.compile(SELF_TEST, cache=False)(client.put(np.ones(8, np.float32)))[0])
"""


class Work:
    """The steps. They write only under `scratch`, which also holds their virtual environment."""

    def __init__(self, scratch: Path, header_folder: "Path | None", wheels: Sequence[Path]) -> None:
        self._scratch, self._wheels = scratch, wheels
        self._prefix = scratch / "env"
        self._python = self._prefix / "bin/python"
        self.facts: dict[str, str] = {}
        self.is_built = False
        programs = (self._prefix / "bin", sysconfig.get_path("scripts"), *os.get_exec_path())
        self.env = os.environ | {
            "PATH": os.pathsep.join(map(str, programs)),
            "PYTHONPYCACHEPREFIX": str(scratch / "bytecode"),
            "PYTHONUNBUFFERED": "1",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "CUDA_CACHE_PATH": str(scratch / "cuda-cache"),
            "TPU_SKIP_MDS_QUERY": "1",
        }
        if header_folder:
            self.env["XLAPLUG_PJRT_INCLUDE_DIR"] = str(header_folder)
        # The steps run in another folder.
        if stated := self.env.get("PYTHONPATH"):
            entries = map(os.path.abspath, stated.split(os.pathsep))
            self.env["PYTHONPATH"] = os.pathsep.join(entries)
        for name in ("JAX_PLATFORMS", "PYTEST_ADDOPTS", "PYTHONDONTWRITEBYTECODE"):
            self.env.pop(name, None)

    @property
    def is_simulated(self) -> bool:
        return _SIMULATED_GPU in self.facts.get("GPU", "")

    def describe_machine(self, shell: Shell) -> str:
        printed = shell.run(sys.executable, "-P", HERE / "machine.py")
        self.facts = json.loads(printed.splitlines()[-1])
        if not self.facts["GPU"]:
            raise StepFailedError(
                f"The driver reports no GPU ({self.facts['Driver']}). See the doctor's findings."
            )
        return "The GPU is simulated." if self.is_simulated else "The driver reports a GPU."

    def prepare(self, shell: Shell) -> str:
        venv.create(self._prefix, symlinks=True)
        # Use this Python's packages, but not their .pth files, which may redirect xlaplug.
        outer_path = [os.path.abspath(entry) for entry in sys.path[1:]]
        site = sysconfig.get_path("purelib", "venv", {"base": str(self._prefix)})
        Path(site, "outer.pth").write_text("\n".join(outer_path))
        if self._wheels:
            self._install(shell, *self._wheels)
        if missing := shell.run(self._python, "-P", HERE / "needs.py", allow=(0, 1)).strip():
            raise StepFailedError(missing)
        return "All requirements are installed."

    def build(self, shell: Shell) -> str:
        self._install(shell, "--no-build-isolation", CHECKOUT)
        script = "import xlaplug; print(xlaplug.__version__, xlaplug.__file__)"
        version, path = shell.run(self._python, "-c", script).splitlines()[-1].split(maxsplit=1)
        if not Path(path).is_relative_to(self._prefix):
            raise StepFailedError(f"{path} hides the new build. Take it off PYTHONPATH.")
        self.is_built = True
        return f"It built xlaplug {version}."

    def doctor(self, shell: Shell) -> str:
        if not self.is_simulated:
            shell.run("xlaplug", "doctor", "cuda")
            return "It found no error."
        shell.run("xlaplug", "doctor", "cuda", allow=(0, 1))
        findings = shell.ask("xlaplug", "doctor", "cuda", "--json")["findings"]
        errors = [x for x in findings if x["severity"] == "error" and x["id"] != "program-failed"]
        if errors:
            raise StepFailedError(" ".join(error["message"] for error in errors))
        # If the doctor's program runs here, then only its answer can have been wrong.
        shell.run(self._python, "-c", _RUN_WITHOUT_CHECKING)
        return "It found no error apart from the simulated GPU's wrong answer."

    def check(self, shell: Shell) -> str:
        only = []
        if self.is_simulated:
            listed = shell.ask("xlaplug", "check", "--list", "--json")["rules"]
            only = [
                "--rule",
                ",".join(x["rule"] for x in listed if x["rule"] not in COMPUTED_RULES),
            ]
        junit = self._scratch / "check.xml"
        shell.run("xlaplug", "check", "cuda", "--junit", junit, *only, allow=(0, 1))
        outcomes = _outcomes(junit)
        # Without a GPU, the rules that need none pass, and the command succeeds.
        if not any("::client-1:" in name and x == "passed" for name, x in outcomes.items()):
            raise StepFailedError("No client was created. See the doctor's findings.")
        return _tally(outcomes, "unsupported or known to fail")

    def benchmark(self, shell: Shell) -> str:
        script = CHECKOUT / "tests/benchmarks/calls.py"
        rounds = "1" if self.is_simulated else "15"
        shell.run(self._python, script, "--plugin", "cuda", "--rounds", rounds)
        return "It finished. A missed speed target does not fail this step."

    def tests(self, shell: Shell) -> str:
        junit = self._scratch / "tests.xml"
        shell.run(
            *(self._python, "-m", "pytest", CHECKOUT / "tests/gpu", "--verbose", "--tb=short"),
            *("-m", "hardware and not computed_values" if self.is_simulated else "hardware"),
            *("-p", "no:cacheprovider", "--basetemp", self._scratch / "tests", "--durations=5"),
            *("--continue-on-collection-errors", "--junitxml", junit),
            # Status 1 means that some tests failed, and 5 that none was selected.
            allow=(0, 1, 5),
        )
        return _tally(_outcomes(junit), "skipped")

    def _install(self, shell: Shell, *arguments: str | Path) -> None:
        pip = (self._python, "-m", "pip", "--isolated", "--disable-pip-version-check", "install")
        flags = ("--no-index", "--no-deps", "--no-cache-dir", "--ignore-installed", "--no-compile")
        shell.run(*pip, *flags, *arguments)


def _outcomes(junit: Path) -> dict[str, str]:
    if not junit.exists():
        raise StepFailedError("It stopped before it had any results.")
    outcomes: dict[str, str] = {}
    for case in ElementTree.parse(junit).iter("testcase"):
        name, tags = f"{case.get('classname')}::{case.get('name')}", {part.tag for part in case}
        if tags & {"failure", "error"}:
            outcomes[name] = "failed"
        else:
            outcomes.setdefault(name, "skipped" if "skipped" in tags else "passed")
    return outcomes


def _tally(outcomes: dict[str, str], skipped: str) -> str:
    counts = Counter(outcomes.values())
    sentence = (
        f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} {skipped}."
    )
    if counts["failed"]:
        raise StepFailedError(sentence)
    if not counts["passed"]:
        raise StepFailedError(f"Nothing ran: {sentence} See the doctor's findings.")
    return sentence

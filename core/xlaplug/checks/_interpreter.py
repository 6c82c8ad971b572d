"""Describes the Python environment that the doctor examines."""

import json
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from xlaplug.checks import _interpreter_script
from xlaplug.errors import FailedPreconditionError, NotFoundError


@dataclass(frozen=True)
class Interpreter:
    executable: str
    version: str
    prefix: str
    path: list[str]
    user_site: str
    is_foreign: bool = False

    @property
    def is_venv(self) -> bool:
        return os.path.isfile(os.path.join(self.prefix, "pyvenv.cfg"))

    @property
    def is_conda(self) -> bool:
        return os.path.isdir(os.path.join(self.prefix, "conda-meta"))


def own_interpreter() -> Interpreter:
    return Interpreter(**_interpreter_script.describe())


def pythonpath_folders() -> set[str]:
    """Return the real path of each entry of PYTHONPATH."""
    entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    return {os.path.realpath(entry) for entry in entries if entry}


def interpreter_at(name: str, timeout: float | None) -> Interpreter:
    """Describe the Python that `name` gives: its path, its name on PATH, or its environment."""
    path = os.path.expanduser(name)
    if os.path.isdir(path):
        inside = (os.path.join(path, file) for file in ("bin/python", "bin/python3", "python"))
        path = next(filter(os.path.lexists, inside), os.path.join(path, "bin/python"))
    # Links are not resolved, because a virtual environment's Python links to one outside it.
    if not (executable := shutil.which(path)):
        problem = "is not an executable file"
        if os.path.islink(path) and not os.path.exists(path):
            problem = f"links to {os.path.realpath(path)}, which is gone"
        raise NotFoundError(
            f"{path or repr(path)} {problem}.", hint="Give a working Python, or recreate its venv."
        )

    with tempfile.TemporaryFile() as answer:
        try:
            result = subprocess.run(
                [*script_command(executable, _interpreter_script), str(answer.fileno())],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=timeout,
                pass_fds=[answer.fileno()],
            )
            reason = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            answer.seek(0)
            return Interpreter(**json.load(answer), is_foreign=True)
        except (OSError, subprocess.TimeoutExpired) as failure:
            reason = getattr(failure, "strerror", "it did not answer in time")
        except ValueError:
            reason = reason or "it did not answer"
    raise FailedPreconditionError(
        f"{executable} does not run as Python 3.7 or later: {reason}",
        hint="Give a working interpreter, and check PYTHONHOME.",
    )


def script_command(executable: str, script: ModuleType) -> list[str]:
    """Return a command that runs `script` in any Python, without the working folder on its path."""
    start = "import sys; sys.path[:] = filter(None, sys.path); exec(sys.argv.pop(1))"
    return [executable, "-B", "-c", start, Path(str(script.__file__)).read_text()]

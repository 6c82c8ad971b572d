"""The Python environment that is being examined."""

import json
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from xlaplug.checks import interpreter_script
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
    def is_conda(self) -> bool:
        return os.path.isdir(os.path.join(self.prefix, "conda-meta"))


def own_interpreter() -> Interpreter:
    fields: dict[str, Any] = interpreter_script.describe()
    return Interpreter(**fields)


def interpreter_at(stated: str, timeout: float | None) -> Interpreter:
    """`stated` is an interpreter, its name on PATH, or an environment's folder."""
    path = os.path.expanduser(stated)
    if os.path.isdir(path):
        inside = (os.path.join(path, name) for name in ("bin/python", "bin/python3", "python"))
        path = next(filter(os.path.lexists, inside), os.path.join(path, "bin/python"))
    # Never resolved: a virtual environment's interpreter is a link to one outside it.
    if not (executable := shutil.which(path)):
        problem = "is no program"
        if os.path.islink(path) and not os.path.exists(path):
            problem = f"links to {os.path.realpath(path)}, which is gone"
        raise NotFoundError(
            f"{path or repr(path)} {problem}.", hint="Give a working interpreter, or remake it."
        )

    with tempfile.TemporaryFile() as answer:
        try:
            result = subprocess.run(
                [*script_command(executable, interpreter_script), str(answer.fileno())],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=timeout,
                pass_fds=[answer.fileno()],
            )
            words = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            answer.seek(0)
            return Interpreter(**json.load(answer), is_foreign=True)
        except (OSError, subprocess.TimeoutExpired) as failure:
            words = getattr(failure, "strerror", "it gave no answer in time")
        except ValueError:
            words = words or "it gave no answer"
    raise FailedPreconditionError(
        f"{executable} does not run as Python 3.7 or later: {words}",
        hint="Give a working interpreter, and check PYTHONHOME.",
    )


def script_command(executable: str, script: ModuleType) -> list[str]:
    """Runs a module of ours in any environment. It imports nothing from the working folder."""
    start = "import sys; sys.path[:] = filter(None, sys.path); exec(sys.argv.pop(1))"
    return [executable, "-B", "-c", start, Path(str(script.__file__)).read_text()]

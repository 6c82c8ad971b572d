import json
import os
import subprocess
import sys
from textwrap import dedent

from support import doctor_snapshot


def run_python(*parts, bare=False, **variables):
    """Run a script in a new process, for what a process can do only once or may not survive."""
    script = "\n".join(
        ["" if bare else "import os, sys, numpy as np, xlaplug", *map(dedent, parts)]
    )
    return _run(["-c", script], variables)


def output_of(*parts, **variables):
    """Return what a script prints. It must succeed."""
    result = run_python(*parts, **variables)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def output_of_support(*parts, **variables):
    """The same, for a script that imports from this package."""
    folder = os.path.dirname(os.path.dirname(__file__))
    return output_of(f"sys.path.insert(0, {folder!r})", *parts, **variables)


def run_cli(*arguments, **variables):
    return _run(["-m", "xlaplug_cli", *map(os.fspath, arguments)], variables)


def document_of(result):
    """Parse standard output as strict JSON."""

    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    document = json.loads(result.stdout, parse_constant=refuse)
    if "findings" in document:
        doctor_snapshot.record(document)
    return document


def _run(arguments, variables):
    env = {**os.environ, **{name: str(value) for name, value in variables.items()}}
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=240)

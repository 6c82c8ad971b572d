"""Runs the xlaplug command in the test's own process. `processes.run_cli` runs it end to end."""

import io
import json
import os
from contextlib import redirect_stderr, redirect_stdout
from pkgutil import resolve_name
from subprocess import CompletedProcess
from unittest.mock import patch

import pytest

import xlaplug
from xlaplug._base.isolation.parent import Outcome
from xlaplug._discovery import request
from xlaplug_cli.app import app


def call_cli(*arguments, **variables):
    """Call the command here. It still loads a plugin in a child process."""
    arguments = list(map(os.fspath, arguments))
    with (
        patch.dict(os.environ, {name: str(value) for name, value in variables.items()}),
        redirect_stdout(io.StringIO()) as stdout,
        redirect_stderr(io.StringIO()) as stderr,
        pytest.raises(SystemExit) as stopped,
    ):
        app(arguments, prog_name="xlaplug")
    return CompletedProcess(arguments, stopped.value.code, stdout.getvalue(), stderr.getvalue())


def call_cli_without_child(*arguments, **variables):
    """Call the command here, and load its plugin here too. The plugin must not crash."""
    with patch.object(request, "run_isolated", _run_here):
        return call_cli(*arguments, **variables)


def _run_here(task, arguments, **_):
    report, error = {}, None
    try:
        resolve_name(task)(report.update, **arguments)
    except xlaplug.Error as raised:
        error = raised
    return Outcome(json.loads(json.dumps(report)), error, False, "", 0)

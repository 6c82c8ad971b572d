"""Prints results and errors. Standard output gets the report and nothing else."""

import json
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Any, NoReturn

from xlaplug import Error
from xlaplug_cli.streams import erase_progress

if TYPE_CHECKING:
    from xlaplug._base.isolation.parent import Outcome


@contextmanager
def reporting_errors(as_json: bool, report: dict[str, Any] | None = None) -> Iterator[None]:
    """End the command with a message if xlaplug raises an error. In JSON, it joins `report`."""
    try:
        yield
    except Error as error:
        _fail(error, (report or {}) if as_json else None)


@contextmanager
def reporting_errors_and_warnings(as_json: bool) -> Iterator[None]:
    with reporting_errors(as_json), warnings.catch_warnings():
        warnings.showwarning = _print_warning
        yield


@contextmanager
def running_plugin_code(as_json: bool) -> Iterator[None]:
    """Report errors and warnings, and send whatever a plugin prints to standard error."""
    with reporting_errors_and_warnings(as_json), _stdout_to_stderr():
        yield


def finish(outcome: "Outcome", show: Callable[[dict[str, Any]], None], as_json: bool) -> None:
    """Print what a child process reported, even if it failed afterwards."""
    if not as_json:
        show(outcome.report)
    if outcome.error:
        _fail(outcome.error, outcome.report if as_json else None)
    if as_json:
        print_json(outcome.report)


def _fail(error: Error, document: dict[str, Any] | None) -> NoReturn:
    """Print the error and exit. If there is a document, print it as JSON with the error added."""
    if document is None:
        print(f"error: {error}", file=sys.stderr)
    else:
        print_json({**document, "error": error_as_json(error)})
    sys.exit(1)


def error_as_json(error: Error) -> dict[str, Any]:
    details = {"type": type(error).__name__, "code": error.code, "message": str(error)}
    return details | {"summary": error.summary, "hint": error.hint}


def _print_warning(message: object, *_: object, **__: object) -> None:
    erase_progress()
    print(f"warning: {message}", file=sys.stderr)


def print_json(document: dict[str, Any]) -> None:
    # JSON has no NaN or infinity, so the first pass turns them into strings.
    print(json.dumps(json.loads(json.dumps(document), parse_constant=str), indent=2))


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)

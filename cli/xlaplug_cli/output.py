"""Standard output carries the report and nothing else."""

import json
import math
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Any, NoReturn

from xlaplug import Error

if TYPE_CHECKING:
    from xlaplug.isolation.parent import Outcome


@contextmanager
def working(as_json: bool) -> Iterator[None]:
    """Runs plugins' code: what it prints goes to standard error, and its errors end the command."""
    try:
        with _stdout_to_stderr(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _print_warning(message)
            yield
    except Error as error:
        fail(error, {} if as_json else None)


def finish(outcome: "Outcome", show: Callable[[dict[str, Any]], None], as_json: bool) -> None:
    """Reports what a child had learned, even if it then failed."""
    if not as_json:
        show(outcome.report)
    if outcome.error:
        fail(outcome.error, outcome.report if as_json else None)
    if as_json:
        print_json(outcome.report)


def fail(error: Error, document: dict[str, Any] | None) -> NoReturn:
    """With a document, the error is added to it and printed as JSON."""
    if document is None:
        print(f"error: {error}", file=sys.stderr)
    else:
        details = {"type": type(error).__name__, "code": error.code, "message": str(error)}
        details |= {"summary": error.summary, "hint": error.hint}
        print_json({**document, "error": details})
    sys.exit(1)


def _print_warning(message: object) -> None:
    erase_progress = "\r\x1b[K" if sys.stderr.isatty() else ""
    print(f"{erase_progress}warning: {message}", file=sys.stderr)


def print_json(document: dict[str, Any]) -> None:
    print(json.dumps(_finite(document), indent=2))


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become strings."""
    if isinstance(value, dict):
        return {name: _finite(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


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

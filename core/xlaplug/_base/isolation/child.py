import json
import logging
import os
import signal
import sys
import traceback
import warnings
from pkgutil import resolve_name
from typing import IO, Any, Protocol

from xlaplug import errors
from xlaplug._base.escaping import printable
from xlaplug._base.isolation.backtraces import split_backtrace
from xlaplug._base.isolation.libc import die_with_parent
from xlaplug._base.log import standard_logger


class Report(Protocol):
    def __call__(self, **values: object) -> None: ...


answers_descriptor = -1
# The user's standard error, which debug lines must reach. A child's own is usually captured.
debug_stream: IO[str] | None = sys.__stderr__


def serve(
    task: str, arguments: dict[str, Any], answers: int, debug: int | None, parent: int
) -> None:
    global answers_descriptor
    answers_descriptor = answers
    _redirect_debug_log(debug)
    # Python's own handler would wait for a native call that may never return.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    die_with_parent()
    if os.getppid() != parent:
        os._exit(1)
    os.set_inheritable(answers, False)

    with os.fdopen(answers, "w") as file:

        def report(**values: object) -> None:
            print(json.dumps(values), file=file, flush=True)

        def forward_warning(message: Warning | str, *_: object, **__: object) -> None:
            raised_warnings.append(str(message))
            report(_warnings=raised_warnings)

        raised_warnings: list[str] = []
        warnings.showwarning = forward_warning
        try:
            resolve_name(task)(report, **arguments)
        except errors.Error as error:
            short, backtrace = split_backtrace(error)
            if backtrace:
                print(printable(backtrace), file=sys.stderr)
            report(_raised=short._to_data())
        except Exception as failure:
            print(printable(traceback.format_exc()), end="", file=sys.stderr)
            hint = "Run again with --verbose for the traceback."
            report(_raised=errors.InternalError(f"Unexpected {failure!r}.", hint=hint)._to_data())
        else:
            report(_finished=True)


def _redirect_debug_log(descriptor: int | None) -> None:
    global debug_stream
    debug_stream, logger = None, standard_logger()
    if descriptor is None:
        logger.disabled = True
    elif not logger.handlers:
        # Otherwise a process that a plugin forks would keep the user's pipe open.
        os.close(descriptor)
    else:
        os.set_inheritable(descriptor, False)
        debug_stream = os.fdopen(descriptor, "w", errors="backslashreplace")
        for handler in logger.handlers:
            if isinstance(handler, logging.StreamHandler):
                handler.setStream(debug_stream)

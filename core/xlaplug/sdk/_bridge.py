"""The functions that the generic library calls. Text crosses as bytes, and a list as a tuple."""

import io
import os
import sys
import traceback
from collections.abc import Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from xlaplug import errors
from xlaplug._discovery.choice import Choice
from xlaplug._discovery.discovery import discover
from xlaplug._discovery.hooks import library_of
from xlaplug._runtime import time_limits
from xlaplug._runtime.library_state import state_of
from xlaplug.sdk import _options
from xlaplug.sdk._client import Client, backend_of, is_xla
from xlaplug.sdk._plugin import PythonPlugin
from xlaplug.sdk._store import Store

_STATUS_OF: dict[type[BaseException], type[errors.Error]] = {
    KeyboardInterrupt: errors.CancelledError,
    CancelledError: errors.CancelledError,
    MemoryError: errors.ResourceExhaustedError,
    NotImplementedError: errors.UnimplementedError,
    TimeoutError: errors.DeadlineExceededError,
}


def prepare_embedded() -> None:
    """Nothing flushes the streams of an interpreter that is never finalized."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)


def attributes(library: bytes) -> tuple[tuple[bytes, int, object], ...]:
    choice, _ = _plugin_of(library)
    return _options.attributes_of(backend_of(choice))


def create_client(
    library: bytes, options: Sequence[tuple[bytes, Any]], store: Sequence[Any]
) -> Client:
    choice, is_prepared = _plugin_of(library)
    values = _options.create_options(choice, options, is_prepared=is_prepared)
    with time_limits.lifted(_limits_of_jaxlib() if is_xla(backend_of(choice)) else ()):
        return Client(choice, values, Store(store) if store else None)


def describe_error(failure: BaseException) -> tuple[int, bytes, bool]:
    """Return the status, the message, and whether the user has interrupted the call."""
    report = traceback.TracebackException.from_exception(failure)
    own = str(Path(__file__).parents[1]) + os.sep
    while report.stack and report.stack[0].filename.startswith(own):
        del report.stack[0]
    if isinstance(failure, errors.Error):
        code, message = failure.code, str(failure)
        # Such an error says all that there is to say, as does one that xlaplug itself raised.
        is_plain = not report.stack or (failure.__suppress_context__ and not failure.__cause__)
    else:
        kinds = (kind for cause, kind in _STATUS_OF.items() if isinstance(failure, cause))
        code, is_plain = next(kinds, errors.InternalError).code, False
        message = f"The backend raised {''.join(report.format_exception_only()).strip()}"
    if not is_plain and report.stack:
        message += "\n" + "".join(report.format()).rstrip()
    return code, message.encode(errors="backslashreplace"), isinstance(failure, KeyboardInterrupt)


def _plugin_of(library: bytes) -> tuple[Choice, bool]:
    """Return the library's plugin, and whether xlaplug has prepared the process for it."""
    path = Path(os.fsdecode(library))
    choice = state_of(path).prepared_for
    if choice and isinstance(choice.plugin, PythonPlugin):
        return choice, True
    return _installed_plugin_of(path), False


@cache
def _limits_of_jaxlib() -> list[str]:
    """A backend that is XLA has its flags in jaxlib, and not in the library that xlaplug loaded."""
    return time_limits.limits_in(x for x in time_limits.loaded_libraries() if "/jaxlib/lib" in x)


@cache
def _installed_plugin_of(library: Path) -> Choice:
    catalog = discover()
    candidates = [x for group in catalog.values() for x in group]
    for candidate in candidates:
        with suppress(errors.Error, OSError):
            plugin = candidate.outcome
            if isinstance(plugin, PythonPlugin) and library.samefile(library_of(plugin)):
                return Choice(candidate.name, candidate.origin, plugin, catalog)
    broken = (f"\n  {x.name}: {x.outcome}" for x in candidates if isinstance(x.outcome, Exception))
    raise errors.NotFoundError(
        f"{library} is not the library of any plugin that {sys.executable} has." + "".join(broken),
        hint="Install the plugin's package there, and use the path that `xlaplug list` shows. The "
        "path changes when xlaplug is installed again.",
    )

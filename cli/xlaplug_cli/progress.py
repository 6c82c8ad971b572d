"""Says on standard error which step is taking long."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from xlaplug_cli.views.layout import printable

_PATIENCE_OF_A_TERMINAL = 0.5
_PATIENCE_OF_A_LOG = 5


@contextmanager
def showing_progress(quiet_in_logs: bool, at_once: bool = False) -> Iterator[Callable[[str], None]]:
    """The function may be called at any rate. A terminal keeps no trace of it."""
    is_terminal = sys.stderr.isatty()
    current, since, shown = "", 0.0, ""

    def on_step(step: str) -> None:
        nonlocal current, since, shown
        if step != current:
            current, since = step, time.monotonic()
        waited = time.monotonic() - since
        if is_terminal and (at_once or shown or waited > _PATIENCE_OF_A_TERMINAL):
            shown = f"{printable(step)[:60]} ..." + (f" {waited:.0f} s" if waited >= 1 else "")
            print(f"\r\x1b[K{shown}", end="", file=sys.stderr, flush=True)
        elif not (is_terminal or quiet_in_logs) and waited > _PATIENCE_OF_A_LOG and shown != step:
            shown = step
            print(f"still {printable(step)} ...", file=sys.stderr, flush=True)

    try:
        yield on_step
    finally:
        if is_terminal and shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

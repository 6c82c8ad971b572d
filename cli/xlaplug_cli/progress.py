"""Shows a slow step on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from xlaplug._base.escaping import printable
from xlaplug_cli.streams import erase_progress, write_unescaped

_TERMINAL_DELAY_SECONDS = 0.5
_LOG_DELAY_SECONDS = 5


@contextmanager
def showing_progress(quiet_in_logs: bool, at_once: bool = False) -> Iterator[Callable[[str], None]]:
    """Yield a function to call, at any rate, with the current step. Its line is erased later."""
    is_terminal = sys.stderr.isatty()
    current, since, shown = "", 0.0, ""

    def on_step(step: str) -> None:
        nonlocal current, since, shown
        if step != current:
            current, since = step, time.monotonic()
        waited = time.monotonic() - since
        if is_terminal and (at_once or shown or waited > _TERMINAL_DELAY_SECONDS):
            shown = f"{printable(step)[:60]} ..." + (f" {waited:.0f} s" if waited >= 1 else "")
            write_unescaped(sys.stderr, f"\r\x1b[K{shown}")
            sys.stderr.flush()
        elif not (is_terminal or quiet_in_logs) and waited > _LOG_DELAY_SECONDS and shown != step:
            shown = step
            print(f"still {step} ...", file=sys.stderr, flush=True)

    try:
        yield on_step
    finally:
        if shown:
            erase_progress()

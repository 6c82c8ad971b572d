"""The logger that records each decision. XLAPLUG_DEBUG=1 shows it on standard error."""

import sys
from functools import cache
from typing import TYPE_CHECKING

from xlaplug._base.escaping import printable
from xlaplug._base.text import setting

if TYPE_CHECKING:
    import logging

_IS_SHOWN = (setting("XLAPLUG_DEBUG") or "0").lower() not in ("0", "false", "no", "off")


def _escape(record: "logging.LogRecord") -> bool:
    record.msg, record.args = printable(record.getMessage()), ()
    return True


@cache
def standard_logger() -> "logging.Logger":
    """Return the logger `xlaplug` of the `logging` module, which plugins also write to."""
    import logging

    standard = logging.getLogger("xlaplug")
    # A filter, unlike a formatter, also serves the handlers that a program adds.
    standard.addFilter(_escape)
    if _IS_SHOWN:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("xlaplug[%(process)d]: %(message)s"))
        standard.addHandler(handler)
        standard.setLevel(logging.DEBUG)
        # A handler on the root logger would print every line a second time.
        standard.propagate = False
    return standard


class _Logger:
    def debug(self, message: str, *arguments: object) -> None:
        # `logging` is slow to import, and a program that has not imported it has no handler.
        if "logging" in sys.modules:
            standard_logger().debug(message, *arguments, stacklevel=2)


logger = _Logger()

if _IS_SHOWN or "logging" in sys.modules:
    standard_logger()

"""The logger that records each decision. XLAPLUG_DEBUG=1 shows it on standard error."""

import logging

from xlaplug._base.escaping import printable
from xlaplug._base.text import setting


def _escape(record: logging.LogRecord) -> bool:
    record.msg, record.args = printable(record.getMessage()), ()
    return True


logger = logging.getLogger("xlaplug")
# A filter, unlike a formatter, also serves the handlers that a program adds.
logger.addFilter(_escape)

if (setting("XLAPLUG_DEBUG") or "0").lower() not in ("0", "false", "no", "off"):
    _handler = logging.StreamHandler()
    _handler.setFormatter(logging.Formatter("xlaplug[%(process)d]: %(message)s"))
    logger.addHandler(_handler)
    logger.setLevel(logging.DEBUG)
    # A handler on the root logger would print every line a second time.
    logger.propagate = False

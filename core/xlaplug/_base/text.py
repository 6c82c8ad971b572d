"""Reads text from files and variables, and formats values for messages."""

import json
import os
import re
import reprlib
from typing import Any

MAX_JSON_DEPTH = 100

_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[][{}]', re.DOTALL)


def encoding_of(data: bytes) -> str:
    """Return UTF-8, UTF-16 or UTF-32. Text without a byte order mark must begin with ASCII."""
    return json.detect_encoding(data)


def decode(data: bytes, errors: str = "replace") -> str:
    """Return UTF-8, UTF-16 or UTF-32 `data` as text. `errors` is as for `bytes.decode`."""
    return data.decode(encoding_of(data), errors)


def is_encodable(text: str) -> bool:
    """Refuse surrogates, except those that stand for the raw bytes of a path that is not UTF-8."""
    return not re.search("[\ud800-\udc7f\udd00-\udfff]", text)


def unquote(text: str) -> str:
    # Docker's --env-file and systemd's units keep the quotes as part of the value.
    text = text.strip()
    quoted = len(text) >= 2 and text[0] == text[-1] and text[0] in "'\""
    return text[1:-1] if quoted and text[0] not in text[1:-1] else text


def setting(variable: str) -> str | None:
    """Read one of our variables, without quotes or spaces. A library's own would keep them."""
    return unquote(os.environ.get(variable, "")).strip() or None


def parse_json(text: str) -> Any:
    """Limit the nesting first, because json overflows the stack if the recursion limit is high."""
    if text.count("[") + text.count("{") > MAX_JSON_DEPTH:
        depth = 0
        for token in _JSON_TOKEN.finditer(text):
            depth += (token[0] in "[{") - (token[0] in "]}")
            if depth > MAX_JSON_DEPTH:
                raise ValueError(f"it is nested more than {MAX_JSON_DEPTH} deep")
    return json.loads(text)


class _ShortRepr(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxstring = self.maxother = 300
        self.maxlist = self.maxtuple = self.maxdict = 16
        self.maxlevel = 2

    def repr_int(self, x: int, level: int) -> str:
        # Python refuses to print thousands of digits.
        bits = x.bit_length()
        return repr(x) if bits <= 128 else f"an integer of {bits} bits"


def short_repr(value: object) -> str:
    """Return a repr that stays short, however long or deep the value is."""
    return _ShortRepr().repr(value)

"""Text as people save and type it, and values as a message shows them."""

import json
import os
import re
import reprlib
from typing import Any

MAX_JSON_DEPTH = 100

_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[][{}]', re.DOTALL)


def encoding_of(data: bytes) -> str:
    """UTF-8, 16 or 32, with or without a byte order mark, for text that begins with ASCII."""
    return json.detect_encoding(data)


def decode(data: bytes, errors: str = "replace") -> str:
    """A file's bytes as text, whichever form of Unicode an editor or a shell saved it in."""
    return data.decode(encoding_of(data), errors)


def is_encodable(text: str) -> bool:
    """False for a surrogate, unless it stands for a raw byte, as in a path that is not UTF-8."""
    return not re.search("[\ud800-\udc7f\udd00-\udfff]", text)


def unquote(text: str) -> str:
    # Docker's --env-file and systemd's units hand quotes on unread.
    text = text.strip()
    quoted = len(text) >= 2 and text[0] == text[-1] and text[0] in "'\""
    return text[1:-1] if quoted and text[0] not in text[1:-1] else text


def setting(variable: str) -> str | None:
    """Without quotes or spaces. Not for a variable that a library reads, which would see them."""
    return unquote(os.environ.get(variable, "")).strip() or None


def parse_json(text: str) -> Any:
    """Fails with ValueError only. json overflows the stack where the recursion limit is raised."""
    if text.count("[") + text.count("{") > MAX_JSON_DEPTH:
        depth = 0
        for token in _JSON_TOKEN.finditer(text):
            depth += (token[0] in "[{") - (token[0] in "]}")
            if depth > MAX_JSON_DEPTH:
                raise ValueError(f"it is nested more than {MAX_JSON_DEPTH} deep")
    return json.loads(text)


class _Short(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxstring = self.maxother = 300
        self.maxlist = self.maxtuple = self.maxdict = 16
        self.maxlevel = 2

    def repr_int(self, x: int, level: int) -> str:
        # Python refuses to print thousands of digits.
        bits = x.bit_length()
        return repr(x) if bits <= 128 else f"an integer of {bits} bits"


def shown(value: object) -> str:
    """A repr that stays short, however long or deep the value is."""
    return _Short().repr(value)

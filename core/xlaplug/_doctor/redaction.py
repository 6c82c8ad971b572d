"""Keeps the environment's secrets out of a report, wherever a message might quote one."""

import os
import re
import sys
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

from xlaplug._base.escaping import for_printf

_T = TypeVar("_T")

HIDDEN = "<hidden>"

_SECRET_WORD = r"token|secret|passw(?:or)?d|passphrase|credential|api_?key|access_?key|private_?key"
_SECRET_NAME = re.compile(
    rf"{_SECRET_WORD}|(?:^|_)(?:key|pass|pwd|auth|cookie|dsn|pat)(?:_|$)|_proxy$|^XLAPLUG_JOB_ID$",
    re.IGNORECASE,
)
_HARMLESS_NAME = re.compile(r"^PWD$|^no_|_(?:file|path|dir|sock)$", re.IGNORECASE)
_SHORTEST_SECRET = 6
_IN_TEXT = (
    re.compile(r"(://)[^/\s@]+(?=@)"),
    re.compile(rf"((?:{_SECRET_WORD})=['\"]?)[^\s,'\"]+", re.IGNORECASE),
)


def redacted(value: _T) -> _T:
    # A password such as "ubuntu" may be part of every path. Hiding it there would reveal it.
    common_text = f"{sys.executable} {os.path.expanduser('~')} python3 site-packages xlaplug"
    secrets = {
        spelling
        for name, text in os.environ.items()
        if _SECRET_NAME.search(name) and not _HARMLESS_NAME.search(name)
        if len(secret := text.strip()) >= _SHORTEST_SECRET and secret not in common_text
        for form in (secret, repr(secret)[1:-1], for_printf(secret))
        for spelling in (form, form.replace("'", "'\"'\"'"))
    }
    cleaned: _T = _clean(value, sorted(secrets, key=len, reverse=True))
    return cleaned


def _clean(value: Any, secrets: list[str]) -> Any:
    if isinstance(value, str):
        for secret in secrets:
            value = value.replace(secret, HIDDEN)
        for pattern in _IN_TEXT:
            value = pattern.sub(rf"\1{HIDDEN}", value)
        return value
    if isinstance(value, dict):
        return {name: _clean(item, secrets) for name, item in value.items()}
    if isinstance(value, list):
        return [_clean(item, secrets) for item in value]
    if is_dataclass(value) and not isinstance(value, type):
        names = {field.name for field in fields(value)} - {"id", "severity", "caused_by", "stages"}
        cleaned = {name: _clean(getattr(value, name), secrets) for name in names}
        if HIDDEN in cleaned.get("command", ""):
            cleaned["command"] = ""
        return replace(value, **cleaned)
    return value

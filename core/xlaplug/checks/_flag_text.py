"""Reads a variable such as XLA_FLAGS, both as XLA does and as its author meant it."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_QUOTED = r"""'[^']*'|"(?:[^"\\]|\\.)*+\""""
_TYPOGRAPHIC = r"[\u2018\u201c][^\u2019\u201d]*[\u2019\u201d]"
# A flag also ends where the next was appended with a comma, a semicolon or nothing between them.
_NEXT_FLAG = r"[,;]?--xla_\w+(?:[=\s]|$)"
_WORD = re.compile(
    rf"(?P<gap>\s*)(?:[,;](?=\s*--))?"
    rf"(?P<word>(?:[\w-]+=)?(?:{_QUOTED}|{_TYPOGRAPHIC})(?=[\s,;]|--|$)"
    rf"|\S(?:(?!{_NEXT_FLAG}|[,;]\s+--)\S)*)(?:[,;](?=\s+--))?"
)
_DASHES = r"[-\u2010-\u2015\u2212]"
_FLAG = re.compile(rf"(?:--|{_DASHES}{{1,3}}(?=[A-Za-z])|(?=xla_))([\w-]+(?:=.*)?)", re.DOTALL)
_PLAIN_VALUE = re.compile(r"(?i)true|false|[-+]?[0-9][0-9.]*")


class Meant(NamedTuple):
    """The flags as XLA must be given them, and the words that belong to no flag."""

    flags: list[str]
    strays: list[str]


def file_of(name: str) -> str | None:
    """Return the file of flags that the variable `name` names, if it does."""
    value = os.environ.get(name, "").strip()
    return value if os.path.isfile(value) else None


def text_of(name: str) -> str:
    """Return the flags in the variable `name`, or in the file that it names."""
    if file := file_of(name):
        with suppress(OSError):
            return os.fsdecode(Path(file).read_bytes()).strip()
    return os.environ.get(name, "").strip()


def split_flags(text: str) -> list[str]:
    """Split `text` as XLA does, where a quote is special only right after a flag's equals sign."""
    return re.findall(r"""-[\w-]+=(?:'[^']*'?|"(?:[^"\\]|\\.)*+"?)|\S+""", text)


def flag_name(word: str) -> str:
    return word.lstrip("-").partition("=")[0]


def spell(flag: str, value: str) -> str:
    # XLA reads text in single quotes literally, and interprets escapes in double quotes.
    if "'" in value:
        value = '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
    elif any(character.isspace() or character == '"' for character in value):
        value = f"'{value}'"
    return f"--{flag}={value}"


def as_meant(text: str) -> Meant:
    """Mend dashes, quotes, separators, `--name value` and values with spaces. No word is lost."""
    flags: list[str] = []
    strays: list[str] = []
    is_open = False
    for gap, word in _words(text):
        name, _, value = flags[-1].partition("=") if is_open else ("", "", "")
        flag = _FLAG.fullmatch(word)
        if flag and not (
            value and not word.startswith("--") and os.path.exists(value + gap + word)
        ):
            flags.append(f"--{flag[1]}")
            is_open = True
        elif name and not value and not _is_setting(word):
            flags[-1] = f"{name}={word.removeprefix('=')}"
        elif value and (word.startswith(",") or value.endswith(",")):
            flags[-1] += word
        elif value and _continues(value, gap, word):
            flags[-1] = flags[-1].removesuffix("\\") + gap + word
        else:
            strays.append(word)
            is_open = False
    return Meant(list(map(_requoted, flags)), strays)


def _words(text: str) -> Iterator[tuple[str, str]]:
    """Yield each word with the space before it. Quotes around whole flags are taken off."""
    for match in _WORD.finditer(text):
        inner = _unquoted(match["word"])
        if inner and _FLAG.match(inner):
            yield from _words(inner)
        else:
            yield match["gap"], match["word"]


def _unquoted(text: str) -> str | None:
    return text[1:-1] if re.fullmatch(f"{_QUOTED}|{_TYPOGRAPHIC}", text) else None


def _is_setting(word: str) -> bool:
    """Whether the word is like intra_op_parallelism_threads=1, which many guides add."""
    return bool(re.fullmatch(r"[a-z]+(?:_[a-z]+)+=[^/]*", word))


def _continues(value: str, gap: str, word: str) -> bool:
    if _PLAIN_VALUE.fullmatch(value) or _unquoted(value) is not None:
        return False
    return os.path.exists(value + gap + word) or not _is_setting(word)


def _requoted(flag: str) -> str:
    name, _, value = flag.removeprefix("--").partition("=")
    if re.fullmatch(_QUOTED, value):
        return flag
    if (inner := _unquoted(value)) is not None:
        return spell(name, inner)
    # XLA would read a quote that is never closed up to the end of the text.
    if value.startswith(("'", '"')) and value.count(value[0]) == 1:
        return spell(name, value[1:])
    # The quotes are around a part of the value, as a shell allows.
    value = re.sub(r"""(["'])([^"'/]*\s[^"'/]*)\1(?=/|$)""", r"\2", value)
    return spell(name, value) if re.search(r"\s", value) else flag

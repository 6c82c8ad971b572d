"""Keeps text from becoming markup in a terminal, a shell or an XML file."""

import os
import re
import shlex
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

# Control characters, line separators, marks that reorder text, and what is not a character.
_UNSAFE = (
    r"\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029"
    r"\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff"
)


def printable(text: str) -> str:
    r"""Write control characters as escapes such as `\x1b`. Tabs and newlines stay."""
    return re.sub(f"[{_UNSAFE}]", _as_python_escape, text)


def _as_python_escape(match: re.Match[str]) -> str:
    # These surrogates stand for the bytes of a name that is not UTF-8.
    is_byte = "\udc80" <= match[0] <= "\udcff"
    return f"\\x{ord(match[0]) & 0xFF:x}" if is_byte else ascii(match[0])[1:-1]


def quote(word: object) -> str:
    """Return one word for a POSIX shell, which keeps its meaning when it is shown and pasted."""
    text = str(word)
    if not re.search(rf"[\t\n{_UNSAFE}]", text):
        return shlex.quote(text)
    # dash has no $'...'. The shell drops newlines from the end of $(...), so those stay outside.
    start = text.rstrip("\n")
    end = text[len(start) :]
    return f'"$(printf %b {shlex.quote(for_printf(start))})"' + (end and shlex.quote(end))


def for_printf(text: str) -> str:
    """Return the argument from which `printf %b` makes `text`."""
    return re.sub(rf"[\\\t\n{_UNSAFE}]", _as_octal_escapes, text)


def _as_octal_escapes(match: re.Match[str]) -> str:
    errors = "surrogateescape" if "\udc80" <= match[0] <= "\udcff" else "surrogatepass"
    return "".join(f"\\0{byte:03o}" for byte in match[0].encode(errors=errors))


def join(*words: object) -> str:
    """Return the command for a POSIX shell that has exactly these `words`."""
    return " ".join(map(quote, words))


def quote_path(path: str | os.PathLike[str]) -> str:
    """Quote a path so that no program takes it for a flag."""
    text = os.fspath(path)
    return quote(f"./{text}" if text.startswith("-") else text)


def xml_document(root: "Element") -> bytes:
    """ElementTree escapes markup, but it passes on control characters, which XML forbids."""
    from xml.etree.ElementTree import tostring

    body = printable(tostring(root, "unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{body}'.encode()

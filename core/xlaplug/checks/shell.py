"""Writes shell commands, which are quoted for safe pasting, and escapes text for a terminal."""

import os
import re
from collections.abc import Iterable

from xlaplug._base.escaping import join, printable, quote

__all__ = [
    "export",
    "flag_value",
    "join",
    "prepend",
    "printable",
    "remove_entry",
    "set_flag",
    "unset",
]


def export(name: str, value: object) -> str:
    """Return the command that sets the variable `name` to `value`."""
    return f"export {quote(name)}={quote(value)}"


def unset(*names: str) -> str:
    """Return the command that unsets the variables `names`."""
    return join("unset", *names)


def export_or_unset(name: str, value: str) -> str:
    return export(name, value) if value else unset(name)


def prepend(name: str, entries: Iterable[object]) -> str:
    """Return the command that puts `entries` first in the path list `name`, and keeps the rest."""
    command = export(name, ":".join(dict.fromkeys(map(str, entries))))
    return f'{command}:"${name}"' if os.environ.get(name) else command


def remove_entry(name: str, folder: str | os.PathLike[str]) -> str:
    """Return the command that removes `folder` from the path list `name`."""
    entries = os.environ.get(name, "").split(":")
    kept = [entry for entry in entries if os.path.realpath(entry) != os.path.realpath(folder)]
    return export(name, ":".join(kept)) if any(kept) else unset(name)


def set_flag(name: str, flag: str, value: object) -> str:
    """Return the command that sets `flag` in a variable such as XLA_FLAGS, and keeps the rest.

    Give `flag` without its dashes. A `value` of None removes the flag.
    """
    kept = [word for word in split_flags(os.environ.get(name, "")) if flag_name(word) != flag]
    if value is not None:
        text = str(value)
        # XLA reads text in single quotes literally, and interprets escapes in double quotes.
        if "'" in text:
            text = '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
        elif any(character.isspace() or character == '"' for character in text):
            text = f"'{text}'"
        kept.append(f"--{flag}={text}")
    return export_or_unset(name, " ".join(kept))


def split_flags(text: str) -> list[str]:
    """Split `text` as XLA does, where a quote is special only right after a flag's equals sign."""
    return re.findall(r"""-[\w-]+=(?:'[^']*'?|"(?:[^"\\]|\\.)*+"?)|\S+""", text)


def flag_name(word: str) -> str:
    return word.lstrip("-").partition("=")[0]


def flag_value(name: str, flag: str) -> str | None:
    """Return the last value of `flag` (without dashes) in the variable `name`, or None."""
    words = [word for word in split_flags(os.environ.get(name, "")) if flag_name(word) == flag]
    if not words:
        return None
    value = words[-1].partition("=")[2]
    if value.startswith('"'):
        return re.sub(r"\\(.)", r"\1", value[1:].removesuffix('"'))
    return value[1:].removesuffix("'") if value.startswith("'") else value

"""Writes shell commands, which are quoted for safe pasting, and escapes text for a terminal."""

import os
import re
from collections.abc import Iterable

from xlaplug._base.escaping import join, printable, quote
from xlaplug.checks import _flag_text
from xlaplug.checks._flag_text import flag_name, split_flags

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
    # A value with single quotes is far easier to read in double quotes, where those are safe.
    if "'" in (text := str(value)) and text.isprintable() and not re.search(r'["$`\\!]', text):
        return f'export {quote(name)}="{text}"'
    return f"export {quote(name)}={quote(value)}"


def unset(*names: str) -> str:
    """Return the command that unsets the variables `names`."""
    return join("unset", *names)


def export_or_unset(name: str, value: str) -> str:
    return export(name, value) if value else unset(name)


def prepend(name: str, entries: Iterable[object]) -> str:
    """Return the command that puts `entries` first in the path list `name`, and keeps the rest."""
    paths = list(dict.fromkeys(map(str, entries)))
    if name == "LD_PRELOAD" and (spaced := [x for x in paths if " " in os.path.dirname(x)]):
        # The loader splits this variable at spaces too, so it must find those files by name.
        folders = prepend("LD_LIBRARY_PATH", map(os.path.dirname, spaced))
        names = (os.path.basename(path) if path in spaced else path for path in paths)
        return f"{folders}; {prepend(name, names)}"
    command = export(name, ":".join(paths))
    return f'{command}:"${name}"' if os.environ.get(name) else command


def remove_entry(name: str, folder: str | os.PathLike[str]) -> str:
    """Return the command that removes `folder` from the path list `name`."""
    entries = re.split("[: ]+" if name == "LD_PRELOAD" else ":", os.environ.get(name, ""))
    kept = [entry for entry in entries if os.path.realpath(entry) != os.path.realpath(folder)]
    if name == "LD_PRELOAD":
        kept = [entry for entry in kept if entry != os.path.basename(folder)]
    return export(name, ":".join(kept)) if any(kept) else unset(name)


def set_flag(name: str, flag: str, value: object) -> str:
    """Return the command that sets `flag` in a variable such as XLA_FLAGS, and keeps the rest.

    Give `flag` without its dashes. A `value` of None removes the flag.
    """
    flags, strays = _flag_text.as_meant(_flag_text.text_of(name))
    kept = [word for word in flags if flag_name(word) != flag]
    if value is not None:
        kept.append(_flag_text.spell(flag, str(value)))
    # XLA ignores other words after the flags, but would take them for a file's name on their own.
    return export_or_unset(name, " ".join(kept + strays if kept else ()))


def flag_value(name: str, flag: str) -> str | None:
    """Return the last value of `flag` (without dashes) in the variable `name`, or None."""
    words = [word for word in split_flags(_flag_text.text_of(name)) if flag_name(word) == flag]
    if not words:
        return None
    value = words[-1].partition("=")[2]
    if value.startswith('"'):
        return re.sub(r"\\(.)", r"\1", value[1:].removesuffix('"'))
    return value[1:].removesuffix("'") if value.startswith("'") else value

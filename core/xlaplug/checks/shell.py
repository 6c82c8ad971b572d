"""Commands that change variables, quoted so that they are safe to paste."""

import os
import re
import shlex
from collections.abc import Iterable

__all__ = ["export", "flag_value", "prepend", "remove_entry", "set_flag", "unset"]


def export(name: str, value: object) -> str:
    return f"export {shlex.quote(name)}={shlex.quote(str(value))}"


def unset(*names: str) -> str:
    return shlex.join(["unset", *names])


def prepend(name: str, entries: Iterable[object]) -> str:
    """For a list such as LD_LIBRARY_PATH, all of which is kept."""
    command = export(name, ":".join(dict.fromkeys(map(str, entries))))
    return f'{command}:"${name}"' if os.environ.get(name) else command


def remove_entry(name: str, folder: str | os.PathLike[str]) -> str:
    entries = os.environ.get(name, "").split(":")
    kept = [entry for entry in entries if os.path.realpath(entry) != os.path.realpath(folder)]
    return export(name, ":".join(kept)) if any(kept) else unset(name)


def set_flag(name: str, flag: str, value: object) -> str:
    """For a variable such as XLA_FLAGS. `flag` has no dashes, and None removes it."""
    kept = [word for word in split_flags(os.environ.get(name, "")) if flag_name(word) != flag]
    if value is not None:
        text = str(value)
        # XLA reads a value in single quotes as it stands, and escapes in double ones.
        if "'" in text:
            text = '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
        elif any(character.isspace() or character == '"' for character in text):
            text = f"'{text}'"
        kept.append(f"--{flag}={text}")
    return export(name, " ".join(kept)) if kept else unset(name)


def split_flags(text: str) -> list[str]:
    """As XLA does: quotes count only right after a flag's equals sign."""
    return re.findall(r"""-[\w-]+=(?:'[^']*'?|"(?:[^"\\]|\\.)*+"?)|\S+""", text)


def flag_name(word: str) -> str:
    return word.lstrip("-").partition("=")[0]


def flag_value(name: str, flag: str) -> str | None:
    """The last value that the variable `name` gives the flag."""
    words = [word for word in split_flags(os.environ.get(name, "")) if flag_name(word) == flag]
    if not words:
        return None
    value = words[-1].partition("=")[2]
    if value.startswith('"'):
        return re.sub(r"\\(.)", r"\1", value[1:].removesuffix('"'))
    return value[1:].removesuffix("'") if value.startswith("'") else value

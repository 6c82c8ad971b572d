"""Reads NCCL's settings as NCCL does: from the variables first, and then from its files."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from xlaplug import World, errors, host
from xlaplug.checks import Checkup, shell


@dataclass(frozen=True)
class Setting:
    """A setting's value, which is not stripped, and the file that gave it, if any did."""

    name: str
    value: str
    file: Path | None = None

    def __str__(self) -> str:
        return f"{self.name} is {self.value!r}" + (f" in {self.file}" if self.file else "")

    def remove(self) -> str:
        """Return the command that unsets it, or "" if it is in a file, which must be edited."""
        return "" if self.file else shell.unset(self.name)

    def selects(self, name: str, port: int | None = None) -> bool:
        """Match a list such as `^=eth0,eth1` or `mlx5_0:1`, whose entries are prefixes."""
        is_negated, text = self.value.startswith("^"), self.value.removeprefix("^")
        is_exact, text = text.startswith("="), text.removeprefix("=")
        entries = [[*entry.split(":"), ""] for entry in text.split(",") if entry.split(":")[0]]
        is_listed = not entries or any(
            (name == prefix if is_exact else name.startswith(prefix))
            and (port is None or not number or _number(number) == port)
            for prefix, number, *_ in entries
        )
        return is_listed != is_negated


def setting(name: str) -> Setting | None:
    """An empty variable counts as no setting, but it still hides the files' value."""
    if name in os.environ:
        return Setting(name, os.environ[name]) if os.environ[name] else None
    own = host.getenv("NCCL_CONF_FILE") or os.path.expanduser("~/.nccl.conf")
    for file in (Path(own).absolute(), host.sysroot().absolute() / "etc/nccl.conf"):
        if line := re.search(rf"^{name}=(.*)", host.read_text(file), re.MULTILINE):
            return Setting(name, line[1], file) if line[1] else None
    return None


def is_on(name: str) -> bool:
    return bool((found := setting(name)) and _number(found.value))


def world() -> World:
    """Another check reports the job's variables if they are invalid."""
    try:
        return World.from_env()
    except errors.Error:
        return World()


def is_used(checkup: Checkup) -> bool:
    """Return whether a job here would start NCCL, which a single GPU never does."""
    chips = checkup.chips or 0
    return chips > 1 or (chips == 1 and (world().size > 1 or checkup.spans_hosts))


def _number(text: str) -> int:
    return int(match[0]) if (match := re.match(r"\s*[0-9]{1,9}", text)) else 0

from dataclasses import dataclass
from typing import Literal, TypeAlias

# "restore" installs exact versions without looking at their requirements.
Action: TypeAlias = Literal["install", "upgrade", "reinstall", "restore", "uninstall"]


@dataclass(frozen=True)
class PackageCommand:
    """One call of pip, uv or conda, as data. `fallback` is for when this one cannot work."""

    tool: str
    action: Action
    requirements: tuple[str, ...]
    fallback: "PackageCommand | None" = None

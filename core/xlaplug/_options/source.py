from enum import Enum
from typing import NamedTuple

SourceKind = Enum("SourceKind", "CALL COMMAND_LINE VARIABLE FILE PLUGIN")


class Source(NamedTuple):
    """Where an option's value came from. `name` is what reports show for it."""

    kind: SourceKind
    name: str

    @property
    def variable(self) -> str | None:
        return self.name if self.kind is SourceKind.VARIABLE else None

    def __str__(self) -> str:
        return self.name


CALL = Source(SourceKind.CALL, "the call")
COMMAND_LINE = Source(SourceKind.COMMAND_LINE, "-o")

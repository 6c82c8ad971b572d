from dataclasses import dataclass
from enum import Enum

SourceKind = Enum("SourceKind", "CALL COMMAND_LINE VARIABLE FILE PLUGIN")


@dataclass(frozen=True)
class Source:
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

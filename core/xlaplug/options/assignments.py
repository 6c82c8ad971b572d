"""Options written as `name=value` or `name:type=value`."""

from collections.abc import Iterable
from dataclasses import dataclass

from xlaplug.errors import InvalidArgumentError
from xlaplug.options.schema import Unchecked, read_text
from xlaplug.options.values import KIND_NAMES
from xlaplug.text import shown

SOURCE = "-o"


@dataclass(frozen=True)
class Text:
    """A value as someone typed it, still to be read as its option's type."""

    text: str


def parse_assignments(assignments: Iterable[str]) -> dict[str, object]:
    """An empty value leaves the option out; a stated type sends it whatever the schema lists."""
    kinds = {name: kind for kind, name in KIND_NAMES.items()}
    options: dict[str, object] = {}
    for assignment in assignments:
        target, equals, text = assignment.partition("=")
        name, colon, kind = (part.strip() for part in target.partition(":"))
        if not (name and equals):
            raise InvalidArgumentError(f"{shown(assignment)} is not an option. Write name=value.")
        if not colon:
            options[name] = Text(text) if text.strip() else None
        elif kind.lower() in kinds:
            options[name] = Unchecked(read_text(name, text, kinds[kind.lower()], SOURCE))
        else:
            raise InvalidArgumentError(
                f"{shown(kind)} in {shown(assignment)} is not a type. Use one of "
                f"{', '.join(kinds)}."
            )
    return options

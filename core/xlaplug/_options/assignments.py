"""Options written as `name=value` or `name:type=value`."""

from collections.abc import Iterable
from typing import NamedTuple

from xlaplug._base.text import short_repr
from xlaplug._options.schema import Unchecked, read_text
from xlaplug._options.source import COMMAND_LINE
from xlaplug._options.values import KIND_NAMES
from xlaplug.errors import InvalidArgumentError


class Text(NamedTuple):
    """A value as the user typed it, which is not yet parsed as its option's type."""

    text: str


def parse_assignments(assignments: Iterable[str]) -> dict[str, object]:
    """An empty value omits the option. An explicit type sends it even if the schema lacks it."""
    kinds = {name: kind for kind, name in KIND_NAMES.items()}
    options: dict[str, object] = {}
    for assignment in assignments:
        target, equals, text = assignment.partition("=")
        name, colon, kind = (part.strip() for part in target.partition(":"))
        if not (name and equals):
            raise InvalidArgumentError(
                f"{short_repr(assignment)} is not a valid option.", hint="Write name=value."
            )
        if not colon:
            options[name] = Text(text) if text.strip() else None
        elif kind.lower() in kinds:
            options[name] = Unchecked(read_text(name, text, kinds[kind.lower()], COMMAND_LINE))
        else:
            raise InvalidArgumentError(
                f"{short_repr(kind)} in {short_repr(assignment)} is not a known type.",
                hint=f"Use one of {', '.join(kinds)}.",
            )
    return options

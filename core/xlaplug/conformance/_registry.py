"""The list of rules. A rule's number never changes after a release."""

from collections.abc import Callable, Iterable
from difflib import get_close_matches
from enum import IntEnum
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple, TypeVar

from xlaplug.errors import InvalidArgumentError

_Check = TypeVar("_Check", bound=Callable[[Any], None])

GROUPS = [
    "packaging",
    "table",
    "structs",
    "errors",
    "attributes",
    "client",
    "options",
    "devices",
    "memories",
    "transfers",
    "buffers",
    "events",
    "compiling",
    "running",
    "numerics",
    "donation",
    "serialization",
    "multidevice",
    "threads",
    "topology",
    "layouts",
    "managers",
    "aot",
    "store",
]


class Needs(IntEnum):
    """The start-up stage that a rule needs. A FILE rule gets a path instead of a harness."""

    FILE = 0
    TABLE = 1
    INITIALIZED = 2
    CLIENT = 3


class Rule(NamedTuple):
    group: str
    number: int
    statement: str
    needs: Needs
    check: Callable[[Any], None]

    @property
    def name(self) -> str:
        return f"{self.group}-{self.number}"


_rules: list[Rule] = []


def rule(number: int, statement: str, needs: Needs = Needs.CLIENT) -> Callable[[_Check], _Check]:
    """Register a function as a rule. The name of its module is the rule's group."""

    def register(check: _Check) -> _Check:
        _rules.append(Rule(check.__module__.rpartition(".")[2], number, statement, needs, check))
        return check

    return register


@cache
def all_rules() -> list[Rule]:
    for group in GROUPS:
        import_module(f"xlaplug.conformance._rules.{group}")
    return sorted(_rules, key=lambda x: (GROUPS.index(x.group), x.number))


def select_rules(names: Iterable[str]) -> list[Rule]:
    """Select by the names of rules or groups, which commas may separate. No name selects all."""
    wanted = {part.strip().lower() for name in names for part in name.split(",")} - {""}
    known = [*GROUPS, *(x.name for x in all_rules())]
    for name in sorted(wanted.difference(known)):
        guess = "".join(f"Did you mean {x}? " for x in get_close_matches(name, known, 1))
        raise InvalidArgumentError(
            f"No rule or group is called {name!r}.",
            hint=f"{guess}`xlaplug check --list` shows them.",
        )
    return [x for x in all_rules() if not wanted or {x.name, x.group} & wanted]

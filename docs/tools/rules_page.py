"""The reference page of the rules of `xlaplug check`, from the code that tests them."""

import inspect
from importlib import import_module

from markup import Section, bullet

from xlaplug.conformance._registry import GROUPS, all_rules


def rules_page() -> Section:
    introduction = (
        "`xlaplug check` tests a plugin against these rules. A rule's number never changes. "
        "docs/rules.md explains the verdicts."
    )
    return Section("Conformance rules", [introduction], children=[*map(_group, GROUPS)])


def _group(name: str) -> Section:
    about = inspect.getdoc(import_module(f"xlaplug.conformance._rules.{name}")) or ""
    lines = (bullet(f"`{x.name}`", x.statement) for x in all_rules() if x.group == name)
    return Section(f"`{name}`", [about, "\n".join(lines)])

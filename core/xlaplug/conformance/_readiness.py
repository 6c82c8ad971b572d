"""Finds what a framework needs and the plugin lacks: functions, and rules about their answers.

tests/conformance/record_needs.py writes needs.json, from what each framework's workloads needed.
"""

import json
from collections.abc import Mapping
from importlib.resources import files
from typing import Any


def assess(
    implemented: Mapping[str, bool], verdicts: Mapping[str, str], device_count: int | None
) -> list[dict[str, Any]]:
    """Return a row for each framework. `ready` is None if something that it needs was not tried.

    `device_count` is None if no client was created.
    """
    rows, by_name = [], {f"PJRT_{name}": works for name, works in implemented.items()}
    for framework in json.loads(files(__package__).joinpath("needs.json").read_text()):
        needed = framework.pop("functions")
        # A framework can do without some functions, but calls further ones if the plugin has them.
        for name, further in framework.pop("if_implemented").items():
            if by_name.get(name) is not False:
                needed += further
        functions = {name: by_name.get(name) for name in sorted(needed)}
        rules = {
            name: verdicts[name] == "pass" if device_count and name in verdicts else None
            for name in framework.pop("rules")
            if device_count != 1 or not name.startswith("multidevice-")
        }
        states = [*functions.values(), *rules.values()]
        rows.append(
            {
                **framework,
                "ready": False if False in states else None if None in states else True,
                "missing": _names_with(False, functions),
                "untried": _names_with(None, functions),
                "unmet_rules": _names_with(False, rules),
                "untried_rules": _names_with(None, rules),
            }
        )
    return rows


def _names_with(state: bool | None, states: Mapping[str, bool | None]) -> list[str]:
    return [name for name in states if states[name] is state]

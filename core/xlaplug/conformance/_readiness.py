"""Finds the functions that a framework needs and the plugin lacks.

needs.json lists what each framework called in a trace. tests/conformance/record_needs.py writes it.
"""

import json
from collections.abc import Mapping
from importlib.resources import files
from typing import Any


def assess(implemented: Mapping[str, bool]) -> list[dict[str, Any]]:
    """Return a row for each framework. `ready` is None if some functions were never called."""
    rows = []
    for framework in json.loads(files(__package__).joinpath("needs.json").read_text()):
        states = {x: implemented.get(x.removeprefix("PJRT_")) for x in framework.pop("functions")}
        missing = [name for name, state in states.items() if state is False]
        untried = [name for name, state in states.items() if state is None]
        ready = False if missing else None if untried else True
        rows.append({**framework, "ready": ready, "missing": missing, "untried": untried})
    return rows

"""Which functions each framework needs and the plugin lacks.

needs.json holds what each called with success in a trace: see tests/conformance/record_needs.py.
"""

import json
from collections.abc import Mapping
from importlib.resources import files
from typing import Any


def assess(implemented: Mapping[str, bool]) -> list[dict[str, Any]]:
    """`ready` is None when nothing is known to be missing, but not everything was tried."""
    rows = []
    for framework in json.loads(files(__package__).joinpath("needs.json").read_text()):
        states = {
            name: implemented.get(name.removeprefix("PJRT_")) for name in framework["functions"]
        }
        missing = [name for name, state in states.items() if state is False]
        untried = [name for name, state in states.items() if state is None]
        rows.append(
            {
                "framework": framework["framework"],
                "version": framework["version"],
                "ready": False if missing else None if untried else True,
                "missing": missing,
                "untried": untried,
            }
        )
    return rows

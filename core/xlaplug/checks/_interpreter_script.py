"""Describes the interpreter that runs it, which may be as old as Python 3.7 and lack xlaplug."""

from __future__ import annotations

import json
import os
import platform
import site
import sys
from typing import Any


def describe() -> dict[str, Any]:
    return {
        "executable": sys.executable,
        "version": platform.python_version(),
        "prefix": sys.prefix,
        "path": [os.path.abspath(entry) for entry in sys.path if entry and isinstance(entry, str)],
        "user_site": site.getusersitepackages(),
    }


if __name__ == "__main__":
    with open(int(sys.argv[1]), "w") as answer:
        json.dump(describe(), answer)

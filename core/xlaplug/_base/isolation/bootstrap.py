"""The command line with which xlaplug starts each of its Python processes."""

import json
import sys
from collections.abc import Mapping

_SCRIPT = (
    "import json, pkgutil, sys; sys.path[:], function, arguments = json.loads(sys.argv[1]); "
    "pkgutil.resolve_name(function)(**arguments)"
)


def python_command(function: str, arguments: Mapping[str, object], *flags: str) -> list[str]:
    """Return a command that calls "module:function" with this process's current `sys.path`.

    Other users can read a command line, and its size is limited, so send secrets and large values
    through a descriptor instead.
    """
    path = [entry for entry in sys.path if isinstance(entry, str)]
    return [sys.executable, "-P", *flags, "-c", _SCRIPT, json.dumps([path, function, arguments])]

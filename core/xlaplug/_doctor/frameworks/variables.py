"""Finds the variable that makes a framework fail."""

import os
import re
from collections.abc import Iterator

from xlaplug._doctor.frameworks.child import FrameworkChild
from xlaplug._doctor.frameworks.failure import Cause, Failure
from xlaplug._doctor.frameworks.owners import Owners
from xlaplug.checks import shell

# The platforms and the flags have checks of their own.
_SETTING = re.compile(r"(?!JAX_PLATFORM|XLA_FLAGS$)(?:JAX|XLA|PT_XLA|TORCH)_\w+")
_SEARCH_PATHS = ("LD_PRELOAD", "LD_LIBRARY_PATH", "PYTHONPATH")
_MAX_TRIALS = 8


def refused_values(failure: Failure, _: Owners) -> Iterator[Cause]:
    """JAX names a setting in lower case, and `int` quotes only the value."""
    texts = "\n".join(x.text for x in failure.chain if x.text.startswith("ValueError"))
    settings = {name: os.environ[name] for name in sorted(filter(_SETTING.fullmatch, os.environ))}
    named = [name for name in settings if re.search(rf"\b{name}\b", texts, re.IGNORECASE)]
    quoted = [name for name, value in settings.items() if texts.endswith(f": {value!r}")]
    if names := named or quoted * (len(quoted) == 1):
        message = f"{names[0]} is {settings[names[0]]!r}, which is not a valid value."
        fix = "Correct it, or go back to the default:"
        yield Cause(message, fix, shell.unset(names[0]), names[:1], is_certain=True)


def by_trial(child: FrameworkChild) -> Iterator[Cause]:
    """Repeat a failed import without the variables that affect it: all first, then one by one."""
    names = [name for name in _SEARCH_PATHS if os.environ.get(name)]
    names += sorted(filter(_SETTING.fullmatch, os.environ))
    if not names or not child.imports_without(names):
        return
    singles = (x for x in names[:_MAX_TRIALS] if len(names) == 1 or child.imports_without([x]))
    culprits = [name] if (name := next(singles, None)) else names
    values = " and ".join(f"{name}={os.environ[name]!r}" for name in culprits)
    message = f"The import works without {values}."
    yield Cause(
        message, "Correct or unset that:", shell.unset(*culprits), culprits, is_certain=True
    )

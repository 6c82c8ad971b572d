"""Finds variables that name a folder of a plugin's runtime which is not there."""

import os
import re
from collections.abc import Iterator
from glob import escape, glob

from xlaplug.checks import shell
from xlaplug.checks._finding import Finding

_FOLDER_VARIABLE = re.compile(r"[A-Z][A-Z0-9_]*_(?:PATH|HOME|ROOT)")
_RELEASE = re.compile(r"-[0-9][0-9.]*(?=/|$)")


def stale_folders(plugin: str) -> Iterator[Finding]:
    """Such variables are often left over harmlessly, so call this only if the plugin has failed."""
    mention = re.compile(rf"(?<![a-z]){re.escape(plugin)}(?![a-z])", re.IGNORECASE)
    stale = {
        name: value
        for name, value in sorted(os.environ.items())
        if _FOLDER_VARIABLE.fullmatch(name) and value.startswith("/") and ":" not in value
        if mention.search(f"{name} {value}") and not os.path.exists(value)
    }
    if not stale:
        return
    commands = []
    for name, value in stale.items():
        # An upgrade usually leaves the same folder under another release.
        others = glob("-[0-9]*".join(map(escape, _RELEASE.split(value))))
        commands.append(shell.export(name, others[0]) if len(others) == 1 else shell.unset(name))
    listed = ", and ".join(f"{name} is {value}" for name, value in stale.items())
    message = f"{listed}, but there is no such folder. That may be why {plugin} fails."
    fix = "Name the folder that is installed, or none."
    yield Finding("setting-unfit", "warning", message, fix, command=" && ".join(commands))

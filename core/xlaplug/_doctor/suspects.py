"""Looks for faults that are often harmless, and so are reported only if a plugin has failed."""

import os
import re
from collections.abc import Iterator
from glob import escape, glob

from xlaplug import host
from xlaplug._base.upstream import Upstream
from xlaplug.checks import shell
from xlaplug.checks._finding import Finding, some_of
from xlaplug.checks._holders import may_open

_FOLDER_VARIABLE = re.compile(r"[A-Z][A-Z0-9]*_(?:PATH|HOME|ROOT)")
_RELEASE = re.compile(r"-[0-9][0-9.]*(?=/|$)")
# The kernel gives these nodes to the accelerators of several vendors.
_NODES = ("dev/kfd", "dev/dri/renderD*", "dev/accel/*")


def stale_folders(plugin: str) -> Iterator[Finding]:
    """Report the variables that name a release of the plugin's runtime which was replaced."""
    mention = re.compile(rf"(?<![a-z]){re.escape(plugin)}(?![a-z])", re.IGNORECASE)
    stale, commands = {}, []
    for name, value in sorted(os.environ.items()):
        is_related = _FOLDER_VARIABLE.fullmatch(name) and mention.search(f"{name} {value}")
        is_gone = is_related and value.startswith("/") and not os.path.exists(value)
        # An upgrade leaves the same folder under another release. Others are made on demand.
        if is_gone and (others := glob("-[0-9]*".join(map(escape, _RELEASE.split(value))))):
            stale[name] = value
            commands.append(shell.export(name, max(others, key=os.path.getmtime)))
    if not stale:
        return
    listed = ", and ".join(f"{name} is {value}" for name, value in stale.items())
    message = f"{listed}, but there is no such folder. That may be why {plugin} fails."
    fix = "Name the release that is installed."
    yield Finding("setting-unfit", "warning", message, fix, command=" && ".join(commands))


def closed_nodes(plugin: str, output: str) -> Iterator[Finding]:
    """Report device nodes that this user may not open, for a plugin that has no checks."""
    patterns = (*_NODES, f"dev/{escape(plugin)}[0-9]*", f"dev/{escape(plugin)}/*")
    nodes = sorted(node for pattern in patterns for node in host.sysroot().glob(pattern))
    closed = [node for node in nodes if node.exists() and not may_open(node)]
    if not (closed and Upstream.NO_DEVICES.search(output)):
        return
    status = closed[0].stat()
    fix = "Give this user access. A udev rule keeps it after a reboot."
    if status.st_mode & 0o060 == 0o060:
        fix = f"Join the group {status.st_gid} that owns it, and log in again. Or give access now:"
    yield Finding(
        "node-permissions",
        "error",
        f"This user may not open {some_of(closed)}, and {plugin} finds no chips.",
        fix,
        command=shell.join("sudo", "setfacl", "-m", f"u:{os.getuid()}:rw", *closed),
        explains=("initialize-failed", "client-failed", "jax-failed", "jax-not-on-accelerator"),
    )

"""Reads a resource limit of this process, and says how to raise it in the place where it runs."""

import re
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

from xlaplug import host

Resource: TypeAlias = Literal["locked memory", "address space", "open files"]

# The flag of ulimit, the name for Docker and limits.conf, and a value that is high enough.
_RESOURCES = {
    "locked memory": ("l", "memlock", "unlimited"),
    "address space": ("v", "as", "unlimited"),
    "open files": ("n", "nofile", "65536"),
}


@dataclass(frozen=True)
class Limit:
    """A resource limit of this process. `Limit.of` reads one, and `str()` gives the soft limit.

    Attributes:
        resource: "locked memory", "address space" or "open files".
        soft: The limit that applies now, in bytes or files, or None for no limit.
        hard: The most that this user may raise it to, or None for no limit.
    """

    resource: Resource
    soft: int | None
    hard: int | None

    @classmethod
    def of(cls, resource: Resource) -> Self:
        """Return this process's limit on "locked memory", "address space" or "open files"."""
        table = host.read_text("proc/self/limits") + host.read_text("/proc/self/limits")
        row = re.search(rf"^Max {resource}\s+(\w+)\s+(\w+)", table, re.MULTILINE)
        soft, hard = (int(x) if x.isdigit() else None for x in (row.groups() if row else ("", "")))
        return cls(resource, soft, hard)

    def __str__(self) -> str:
        if self.soft is None:
            return "unlimited"
        return str(self.soft) if self.resource == "open files" else f"{self.soft >> 10} KiB"

    def how_to_raise(self) -> tuple[str, str]:
        """Return a fix and a command, which suit the place where the process runs.

        The fix knows containers and Slurm. The command is empty unless this user may raise the
        limit without help.
        """
        flag, name, value = _RESOURCES[self.resource]
        if self.hard is None or (value.isdigit() and self.hard > (self.soft or 0)):
            return "Raise the limit before the job starts:", f"ulimit -{flag} {self.hard or value}"
        container, for_systemd = host.container(), value.replace("unlimited", "infinity")
        if container == "kubernetes":
            return (
                "A pod inherits the limit from the node's container runtime. Set "
                f"Limit{name.upper()}={for_systemd} in that systemd service, and restart it."
            ), ""
        # Neither of them has an option for the address space.
        if container in ("docker", "podman") and name != "as":
            option = f"--ulimit {name}={value.replace('unlimited', '-1')}"
            return f"Start the container with `{container} run {option}`.", ""
        if host.getenv("SLURM_JOB_ID"):
            return (
                "Slurm copies the limits of the shell that submitted the job. Submit it with "
                "--propagate=NONE. If the limit stays, ask the administrator to set "
                f"Limit{name.upper()}={for_systemd} for slurmd."
            ), ""
        return (
            f"Only root can raise the hard limit. Add `* - {name} {value}` to "
            f"/etc/security/limits.conf{' on the host' if container else ''}, and log in again. A "
            f"systemd service needs Limit{name.upper()}={for_systemd} instead."
        ), ""

"""Reads the variables in which Google Cloud lists the workers of a TPU slice.

They describe a cluster, as Slurm's do, so they hold whichever plugin the job uses.
"""

import re
from math import prod
from typing import NamedTuple

from xlaplug._distributed.variables import EnvValue, Placement, malformed, read_int, read_text

_ADDRESSES = "TPU_PROCESS_ADDRESSES"


class _Workers(NamedTuple):
    """A worker is a host, or else one process that was given its chips by someone else."""

    names: list[str]
    variable: str
    own: EnvValue[int] | None


def slice_placement(local_rank: int, local_size: int) -> Placement | None:
    """Return None if there is only one worker, or if no variable says which one this is."""
    workers, slices = _workers(local_size), _slice_count()
    count = len(workers.names)
    slice_id = read_int("MEGASCALE_SLICE_ID") if slices > 1 else None
    if count * slices == 1 or (count > 1 and not workers.own) or (slices > 1 and not slice_id):
        return None
    index = _checked(slice_id, slices, "MEGASCALE_NUM_SLICES") * count
    index += _checked(workers.own, count, workers.variable)
    source = workers.own or slice_id
    assert source
    variable, address = workers.variable, None
    if slices == 1:
        address = EnvValue(workers.names[0], variable)
    else:
        variable = "MEGASCALE_NUM_SLICES"
        if given := read_text("MEGASCALE_COORDINATOR_ADDRESS"):
            address = EnvValue(_without_port(given.value), given.variable)
    return Placement(
        rank=EnvValue(index * local_size + local_rank, source.variable),
        size=EnvValue(count * slices * local_size, variable),
        local_size=EnvValue(local_size, variable),
        address=address,
    )


def sign_of_several_workers() -> str | None:
    """Return a variable that shows that this process is one of several workers."""
    if _slice_count() > 1:
        return "MEGASCALE_NUM_SLICES"
    workers = _workers(1)
    return workers.variable if len(workers.names) > 1 else None


def _workers(local_size: int) -> _Workers:
    listed = read_text(_ADDRESSES, "TPU_WORKER_HOSTNAMES")
    entries = [x.strip() for x in listed.value.split(",") if x.strip()] if listed else []
    if not listed or len(entries) < 2 or _stays_on_this_host(local_size):
        return _Workers(["localhost"], "", None)
    names = list(map(_without_port, entries))
    hosts = list(dict.fromkeys(names))
    if local_size > 1 and len(hosts) == 1:
        return _Workers(["localhost"], "", None)

    worker = read_int("TPU_WORKER_ID")
    task = read_int("CLOUD_TPU_TASK_ID") if listed.variable == _ADDRESSES else None
    # If a host is listed once for each of its chips, the worker's id may count only the hosts.
    if local_size == 1 and len(hosts) < len(names):
        return _Workers(names, listed.variable, task or worker)
    if task and not worker:
        name = names[_checked(task, len(names), listed.variable)]
        worker = EnvValue(hosts.index(name), task.variable)
    return _Workers(hosts, listed.variable, worker)


def _stays_on_this_host(local_size: int) -> bool:
    """Return whether the bounds have places for this host's processes and no others."""
    if _places("TPU_PROCESS_BOUNDS") == local_size:
        # With several chips for each place, a place is a host and not one of these processes.
        return local_size == 1 or _places("TPU_CHIPS_PER_PROCESS_BOUNDS") in (None, 1)
    return _places("TPU_HOST_BOUNDS") == 1 and not _places("TPU_PROCESS_BOUNDS")


def _places(variable: str) -> int | None:
    # Malformed bounds are left for the plugin to report, since only its library reads them.
    bounds = read_text(variable)
    return prod(map(int, re.findall(r"[0-9]{1,9}", bounds.value))) if bounds else None


def _slice_count() -> int:
    count = read_int("MEGASCALE_NUM_SLICES")
    return max(count.value, 1) if count else 1


def _checked(index: EnvValue[int] | None, count: int, variable: str) -> int:
    if index and not 0 <= index.value < count:
        text = EnvValue(str(index.value), index.variable)
        raise malformed(text, f"from 0 to {count - 1}, as {variable} requires")
    return index.value if index else 0


def _without_port(address: str) -> str:
    match = re.fullmatch(r"(\[.*\]|[^:]*):[0-9]+", address)
    return match[1] if match else address

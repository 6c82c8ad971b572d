"""Reads the slice's shape and this host's place in it, from variables or the metadata service."""

import re
from collections.abc import Callable
from functools import cache
from math import prod
from typing import TypeAlias

from xlaplug import errors, host
from xlaplug_plugins.tpu import chips, metadata

Bounds: TypeAlias = tuple[int, ...]

_UNIT = (1, 1, 1)
BOUNDS_VARIABLES = (
    "TPU_HOST_BOUNDS",
    "TPU_CHIPS_PER_HOST_BOUNDS",
    "TPU_PROCESS_BOUNDS",
    "TPU_CHIPS_PER_PROCESS_BOUNDS",
)

_USUAL_BOUNDS = {1: _UNIT, 4: (2, 2, 1), 8: (2, 4, 1)}
_TPU7X_BOUNDS = {2: _UNIT, 4: (1, 2, 1), 8: (2, 2, 1)}
# The metadata of v2 and v3 pods gives no bounds. The key is the number of cores.
_V2_V3_HOST_BOUNDS = {
    "32": (2, 2, 1),
    "64": (2, 4, 1),
    "128": (4, 4, 1),
    "256": (4, 8, 1),
    "512": (8, 8, 1),
    "1024": (8, 16, 1),
    "2048": (16, 16, 1),
}


def _parse_bounds(variable: str, text: str | None) -> Bounds | None:
    if text is None:
        return None
    # TPU7x has a fourth axis, for the cores of a chip.
    if not re.fullmatch(r"[1-9][0-9]{0,8}( *, *[1-9][0-9]{0,8}){2,3}", text):
        raise errors.InvalidArgumentError(
            f"{variable} is {text!r}, which libtpu cannot use.",
            hint="Write three positive numbers with commas, such as 2,2,1.",
            variable=variable,
        )
    return tuple(map(int, text.split(",")))


def read_bounds(variable: str) -> Bounds | None:
    return _parse_bounds(variable, host.getenv(variable))


def has_multichip_processes() -> bool:
    return prod(read_bounds("TPU_CHIPS_PER_PROCESS_BOUNDS") or _UNIT) > 1


def parse_index(variable: str, text: str | None) -> int | None:
    if text is not None and not re.fullmatch(r"[0-9]{1,9}", text):
        raise errors.InvalidArgumentError(
            f"{variable} is {text!r}.", hint="Set it to an integer, 0 or more.", variable=variable
        )
    return None if text is None else int(text)


def slice_count() -> int:
    return parse_index("MEGASCALE_NUM_SLICES", host.getenv("MEGASCALE_NUM_SLICES")) or 1


def slice_id() -> int:
    text = host.getenv("MEGASCALE_SLICE_ID") if slice_count() > 1 else None
    return parse_index("MEGASCALE_SLICE_ID", text) or 0


def without_port(address: str) -> str:
    match = re.fullmatch(r"(\[.*\]|[^:]*):[0-9]+", address)
    return match[1] if match else address


def hosts_variable() -> str:
    """Return the variable that lists the hosts."""
    return "TPU_PROCESS_ADDRESSES" if _hosts_of_processes() else "TPU_WORKER_HOSTNAMES"


def _hosts_of_processes() -> list[str]:
    """Return the host of each entry of TPU_PROCESS_ADDRESSES, if it names several hosts."""
    entries = map(str.strip, (host.getenv("TPU_PROCESS_ADDRESSES") or "").split(","))
    names = [without_port(entry) for entry in entries if entry]
    return names if len(set(names)) > 1 else []


class Slice:
    """A TPU slice. It asks the metadata service only for a needed value that no variable gives."""

    def __init__(self, ask_service: Callable[[], dict[str, str]] = metadata.ask_if_allowed) -> None:
        self._ask_service = cache(ask_service)

    def worker_id(self) -> int:
        if not host.getenv("TPU_WORKER_ID") and (names := _hosts_of_processes()):
            task = parse_index("CLOUD_TPU_TASK_ID", host.getenv("CLOUD_TPU_TASK_ID"))
            if task is not None and task < len(names):
                return self.hostnames().index(names[task])
        worker = parse_index("TPU_WORKER_ID", self._get("TPU_WORKER_ID"))
        if worker is None and len(self.hostnames()) > 1:
            raise _missing("TPU_WORKER_ID", f"this host's position in {hosts_variable()}")
        return worker or 0

    def host_index(self) -> int:
        """Return this host's index among the hosts of all slices."""
        worker, earlier_slices = self.worker_id(), slice_id()
        return worker + (earlier_slices * len(self.hostnames()) if earlier_slices else 0)

    def hostnames(self) -> list[str]:
        if names := _hosts_of_processes():
            return list(dict.fromkeys(names))
        names = [name.strip() for name in (self._get("TPU_WORKER_HOSTNAMES") or "").split(",")]
        names = [name for name in names if name]
        return names if len(names) > 1 else ["localhost"]

    def has_core_axis(self) -> bool:
        """Return whether each chip is two devices, which gives the bounds a fourth axis."""
        accelerator_type = host.getenv("TPU_ACCELERATOR_TYPE") or ""
        return chips.has_two_devices_per_chip() or accelerator_type.lower().startswith("tpu7")

    def host_bounds(self) -> Bounds:
        hosts = len(self.hostnames())
        bounds = self._bounds("TPU_HOST_BOUNDS", "TPU_PROCESS_BOUNDS")
        if bounds is None and hosts > 1:
            generation, _, cores = (self._get("TPU_ACCELERATOR_TYPE") or "").lower().partition("-")
            bounds = _V2_V3_HOST_BOUNDS.get(cores) if generation in ("v2", "v3") else None
            if bounds is None:
                raise _missing("TPU_HOST_BOUNDS", "the grid of hosts, such as 1,1,2")
        if bounds and prod(bounds) != hosts:
            raise errors.InvalidArgumentError(
                f"TPU_HOST_BOUNDS describes {prod(bounds)} host(s) and {hosts_variable()} names "
                f"{hosts}.",
                hint="Set both for the same number of hosts.",
                variable="TPU_HOST_BOUNDS",
            )
        return bounds or _UNIT

    def chips_per_host(self, assumed_count: int) -> Bounds:
        bounds = self._bounds("TPU_CHIPS_PER_HOST_BOUNDS", "TPU_CHIPS_PER_PROCESS_BOUNDS")
        count = chips.chip_count() or assumed_count
        bounds = bounds or (_TPU7X_BOUNDS if self.has_core_axis() else _USUAL_BOUNDS).get(count)
        if bounds is None:
            raise _missing("TPU_CHIPS_PER_HOST_BOUNDS", "this host's grid of chips, such as 2,2,1")
        return bounds

    def _bounds(self, per_host: str, per_process: str) -> Bounds | None:
        if bounds := read_bounds(per_host):
            return bounds
        # Some images describe the slice as one process for each host.
        if has_multichip_processes() and read_bounds(per_process):
            return read_bounds(per_process)
        return _parse_bounds(per_host, self._get(per_host))

    def _get(self, variable: str) -> str | None:
        return host.getenv(variable) or self._ask_service().get(variable)


def _missing(variable: str, meaning: str) -> errors.Error:
    return errors.FailedPreconditionError(
        f"The TPU topology is incomplete: {variable} is not set.",
        hint=f"Set it to {meaning}.",
        variable=variable,
    )

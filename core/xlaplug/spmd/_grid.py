"""The geometry of a mesh: its axes, its ranks, and the devices of the ranks that are present."""

import copy
import math
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from xlaplug._base.numbers import check_int
from xlaplug._distributed.world import World
from xlaplug._runtime import Client, Device, Executable
from xlaplug.errors import FailedPreconditionError, InvalidArgumentError
from xlaplug.spmd import _agreement
from xlaplug.spmd._split import check_axes

_MAX_RANKS = 2**20
_MAX_AXES = 32
# This is the CPU plugin's version of the API. Shardy is untested in older builds of XLA.
_SHARDY_API = (0, 81)


class Grid:
    """The part of `Mesh` that arrays and executables use, so that they need not import `Mesh`."""

    def __init__(
        self,
        client: Client,
        shape: Mapping[str, int] | None = None,
        /,
        *,
        devices: Iterable[Device] | None = None,
        ranks: Iterable[int] | World | None = None,
        **axes: int,
    ) -> None:
        if not isinstance(client, Client) or not isinstance(shape, Mapping | None):
            raise InvalidArgumentError(
                "Expected a Client, then the size of each axis.",
                hint="Call it as in Mesh(client, data=2, model=4).",
            )
        sizes = _read_axes([*(shape or {}).items(), *axes.items()])
        size = math.prod(sizes.values())
        present = _read_ranks(ranks, size)
        self._client = client
        chosen = _devices_for(client, devices, present)
        # This has the present ranks in every process, and `_devices` has those in this one.
        self._all_devices = dict(zip(present, chosen, strict=True))
        # Without given devices, each process means its own, and so a mesh of its own.
        self._has_given_devices = devices is not None
        self._check_ranks = client._check_ranks if client._device_set.has_remote(chosen) else None
        # Sub-meshes share this cache, because each slicing makes a new sub-mesh.
        self._programs: dict[Hashable, Executable] = {}
        self._arrange(sizes, np.arange(size).reshape(tuple(sizes.values())))

    def _arrange(self, axes: dict[str, int], ranks: NDArray[Any]) -> None:
        self._axes, self._ranks = axes, ranks
        all_ranks = ranks.ravel().tolist()
        present = {x: self._all_devices[x] for x in all_ranks if x in self._all_devices}
        self._all_devices = present
        self._devices = {x: at for x, at in present.items() if at in self._client._device_set}
        self._positions = {rank: p for p, rank in enumerate(all_ranks) if rank in self._devices}
        self._has_remote_ranks = len(self._devices) < len(present)
        self._identity = (tuple(axes.items()), tuple(all_ranks), tuple(present.items()))
        self._groupings: dict[Hashable, Any] = {}

    @property
    def client(self) -> Client:
        """The client that owns the devices."""
        return self._client

    @property
    def shape(self) -> dict[str, int]:
        """The size of each axis."""
        return dict(self._axes)

    @property
    def size(self) -> int:
        """The number of ranks, including absent ones."""
        return self._ranks.size

    @property
    def all_ranks(self) -> list[int]:
        """All ranks, in row-major order. The ranks of a sub-mesh keep their original numbers."""
        return list(self._identity[1])

    @property
    def ranks(self) -> list[int]:
        """The ranks that this process holds."""
        return list(self._devices)

    @property
    def devices(self) -> list[Device]:
        """The device of each rank that this process holds."""
        return list(self._devices.values())

    @property
    def programs(self) -> list[Executable]:
        """The cached executables for collectives, random arrays and resharding."""
        return list(self._programs.values())

    def coordinates(self, rank: int) -> dict[str, int]:
        """Return the index of a rank along each axis."""
        found = np.argwhere(self._ranks == check_int("rank", rank))
        if not len(found):
            raise self._no_such_rank(rank)
        return dict(zip(self._axes, found[0].tolist(), strict=True))

    def groups(self, axis: str | Sequence[str]) -> list[list[int]]:
        """Return the groups of ranks that differ only along the given axis or axes."""
        names = axis_names(axis)
        check_axes(names, self._axes)
        last = [list(self._axes).index(name) for name in names]
        first = [i for i in range(self._ranks.ndim) if i not in last]
        size = math.prod(self._axes[name] for name in names)
        groups: list[list[int]] = self._ranks.transpose(first + last).reshape(-1, size).tolist()
        return groups

    def select(self, /, **where: int | slice) -> Self:
        """Return a sub-mesh, as in `select(data=1)`. Its ranks keep their numbers.

        A slice keeps its axis, and an integer drops it.
        """
        check_axes(list(where), self._axes)
        kept = {name: _read_index(name, size, where.get(name)) for name, size in self._axes.items()}
        part = copy.copy(self)
        ranks = np.asarray(self._ranks[tuple(kept.values())])
        names = [name for name, index in kept.items() if isinstance(index, slice)]
        part._arrange(dict(zip(names, ranks.shape, strict=True)), ranks)
        return part

    def __getitem__(self, index: int | slice | tuple[int | slice, ...]) -> Self:
        """Return a sub-mesh as `select` does, with the indices in the order of the axes."""
        indices = index if isinstance(index, tuple) else (index,)
        if len(indices) > len(self._axes):
            raise InvalidArgumentError(f"{self} has too few axes.", hint="Pass one index per axis.")
        return self.select(**dict(zip(self._axes, indices, strict=False)))

    # Without this, Python would iterate by indexing until an index raises an error.
    __iter__ = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Grid) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        parts = [f"{name}={size}" for name, size in self._axes.items()]
        if self.ranks != list(range(self.size)):
            parts.append(f"ranks={self.ranks}")
        return f"Mesh({', '.join(parts)})"

    @property
    def _uses_shardy(self) -> bool:
        """Whether our own annotations are Shardy's, because GSPMD logs that it is deprecated."""
        client = self._client
        return "xla_version" in client.attributes and client.api_version >= _SHARDY_API

    def _check_not_partial(self, work: str) -> None:
        if 0 < len(self._all_devices) < self.size:
            raise FailedPreconditionError(
                f"{work} needs all {self.size} ranks of the mesh, and {self} has only some.",
                hint="Use mesh.select to take a sub-mesh whose ranks are all present. To span "
                "processes, make the mesh with devices=client.all_devices instead of ranks.",
            )

    def _agree(self, work: str, hint: str, note: Any = None) -> list[Any]:
        """Check that the mesh's other processes do the same, and return each one's note."""
        devices = self._all_devices.values()
        work = f"{work}, on the mesh {self._axes} of the devices {_agreement.list_ids(devices)}"
        return _agreement.agree(self._client, devices, work, hint, note)

    def _no_such_rank(self, rank: int) -> InvalidArgumentError:
        return InvalidArgumentError(f"{self} has no rank {rank}.", hint="Use one of its all_ranks.")

    def _compile_once(
        self,
        name: str,
        build: Callable[..., str | bytes],
        arguments: tuple[Hashable, ...],
        devices: Collection[Device],
        run_as: str = "replicas",
    ) -> Executable:
        """Compile and cache `build(*arguments)`, to run as "replicas" or "partitions"."""
        if (key := (build, arguments, *devices)) not in self._programs:
            code, options = build(*arguments), {run_as: len(devices)}
            name = f"{name} ({_agreement.digest(arguments)})"
            built = _agreement.compile_together(self._client, code, name, tuple(devices), options)
            self._programs.setdefault(key, built)
        return self._programs[key]


def axis_names(axis: Any) -> tuple[Any, ...]:
    return tuple(axis) if isinstance(axis, list | tuple) else (axis,)


def _read_axes(given: list[tuple[str, int]]) -> dict[str, int]:
    axes = {name: check_int(f"The axis {name}", size, 1) for name, size in given}
    if len(axes) != len(given) or not all(isinstance(name, str) for name in axes):
        raise InvalidArgumentError(f"The axes are {given}.", hint="Give each a unique str name.")
    if math.prod(axes.values()) > _MAX_RANKS or len(axes) > _MAX_AXES:
        raise InvalidArgumentError(
            f"The axes {axes} are too many or too large.",
            hint=f"Use at most {_MAX_AXES} axes and {_MAX_RANKS} ranks.",
        )
    return axes


def _read_ranks(ranks: Iterable[int] | World | None, size: int) -> Sequence[int]:
    if ranks is None:
        return range(size)
    if isinstance(ranks, World):
        share, remainder = divmod(size, ranks.size)
        if remainder:
            raise InvalidArgumentError(
                f"The mesh's {size} ranks cannot be shared equally by {ranks.size} processes.",
                hint=f"Start a number of processes that divides {size}.",
            )
        return range(ranks.rank * share, (ranks.rank + 1) * share)
    given = ranks if isinstance(ranks, Iterable) else [ranks]
    listed = [check_int("ranks", rank, 0, size) for rank in given]
    if len(set(listed)) != len(listed):
        raise InvalidArgumentError(f"ranks is {listed}.", hint="Name each rank only once.")
    return listed


def _devices_for(
    client: Client, given: Iterable[Device] | None, ranks: Sequence[int]
) -> Sequence[Device]:
    if given is None:
        if len(ranks) > len(client.devices):
            raise _too_few_devices_error(client, len(ranks))
        return client.devices[: len(ranks)]
    devices = client._device_set.select(None, given, allow_remote=True)
    if client._has_listed_job and len(devices) > 1:
        client._warn_if_alone("the mesh has only this process's devices")
    if len(devices) != len(ranks):
        raise InvalidArgumentError(
            f"The mesh needs {len(ranks)} devices, and {len(devices)} were given.",
            hint="Pass one device for each rank that is present.",
        )
    return devices


def _too_few_devices_error(client: Client, needed: int) -> InvalidArgumentError:
    summary = f"The mesh needs {needed} devices, and the client has {len(client.devices)}"
    hint = (
        "Make the axes smaller, hold only some ranks with ranks=, or create a client with more "
        "devices."
    )
    if client._device_set.spans_job:
        summary += " in this process"
        hint = f"To span the job, pass devices=client.all_devices. {hint}"
    return InvalidArgumentError(f"{summary}.", hint=hint)


def _read_index(name: str, size: int, index: int | slice | None) -> int | slice:
    if index is None:
        return slice(None)
    if not isinstance(index, slice):
        return check_int(f"The index along {name}", index, -size, size)
    with suppress(TypeError, ValueError):
        if range(size)[index]:
            return index
    raise InvalidArgumentError(
        f"{index} selects nothing from {name}={size}.", hint="Select at least one rank."
    )

"""Puts a model's arrays and programs on one device, or on the mesh that it was exported for."""

import math
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol

from xlaplug._native import Buffer, Device
from xlaplug._programs.compile_options import Flags
from xlaplug._programs.models.exported import ExportedModel
from xlaplug._programs.storage.cache import CacheSpec
from xlaplug.errors import InvalidArgumentError

if TYPE_CHECKING:
    from xlaplug._runtime.client import Client


class Placement(Protocol):
    platform: str
    # The class of the arrays that are on the device or the mesh.
    array_class: type
    mesh: Any

    def compile(self, code: bytes) -> Callable[..., Sequence[Any]]: ...

    def put(self, array: Any, index: int | None = None, *, may_share: bool = False) -> Any:
        """Transfer a host array. `index` is that of the input, or None for a stored weight."""


class _OneDevice:
    array_class: type = Buffer
    mesh = None

    def __init__(self, client: "Client", device: Device | None, options: dict[str, Any]) -> None:
        self.platform = client.platform_name
        self._client, self._device, self._options = client, device, options

    def compile(self, code: bytes) -> Callable[..., Sequence[Any]]:
        return self._client.compile(code, device=self._device, **self._options)

    def put(self, array: Any, index: int | None = None, *, may_share: bool = False) -> Any:
        return self._client.put(array, self._device, copy=None if may_share else True)


class _OnMesh:
    def __init__(
        self,
        client: "Client",
        model: ExportedModel,
        devices: Sequence[Device],
        options: dict[str, Any],
    ) -> None:
        # This is imported by name, because it is built on the runtime and only such models need it.
        spmd = import_module("xlaplug.spmd")
        self.platform = client.platform_name
        self.array_class: type = spmd.ShardedArray
        self.mesh = spmd.Mesh(client, dict(model.mesh_axes), devices=devices or None)
        self._specs, self._options = model.specs, options

    def compile(self, code: bytes) -> Callable[..., Sequence[Any]]:
        executable: Callable[..., Sequence[Any]] = self.mesh.compile(code, **self._options)
        return executable

    def put(self, array: Any, index: int | None = None, *, may_share: bool = False) -> Any:
        return self.mesh.put(array, () if index is None else self._specs.get(index, ()))


def place(
    client: "Client",
    model: ExportedModel,
    devices: Sequence[Device],
    flags: Flags,
    cache: CacheSpec,
) -> Placement:
    """`devices` is empty if the caller chose none."""
    size, options = math.prod(model.mesh_axes.values()), {"flags": flags, "cache": cache}
    if devices and len(devices) != size:
        raise InvalidArgumentError(
            f"The model was exported for {size} device(s), but was given {len(devices)}.",
            hint=f"Give it {size}, or export it for {len(devices)}.",
        )
    if not devices and len(client.devices) < size:
        raise InvalidArgumentError(
            f"The model was exported for {size} devices, but this process has "
            f"{len(client.devices)}.",
            hint="In a job, pass devices=client.all_devices. On the CPU, create the client with "
            f"the option cpu_device_count={size}. Otherwise export it for fewer devices.",
        )
    if model.mesh_axes:
        return _OnMesh(client, model, devices, options)
    return _OneDevice(client, devices[0] if devices else None, options)

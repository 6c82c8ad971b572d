"""Checks the devices and memory spaces that a caller names for a transfer or a compile."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from xlaplug._native import Device, Memory
from xlaplug.errors import InvalidArgumentError


class DeviceSet:
    """One client's devices. `device in device_set` is true for those of this process."""

    def __init__(
        self, devices: Sequence[Device], list_all: Callable[[], Sequence[Device]] = tuple
    ) -> None:
        self.devices = tuple(devices)
        self._local = frozenset(devices)
        self._list_all = list_all

    @cached_property
    def all_devices(self) -> tuple[Device, ...]:
        """These are sorted by id, because XLA's GPU compiler supports no other order."""
        listed = self._list_all()
        if len(listed) <= len(self.devices):
            return self.devices
        return tuple(sorted(listed, key=lambda device: device.id))

    def __contains__(self, device: Device) -> bool:
        return device in self._local

    @property
    def spans_job(self) -> bool:
        return len(self.all_devices) > len(self.devices)

    def has_remote(self, devices: Iterable[Device]) -> bool:
        return not self._local.issuperset(devices)

    def resolve(self, target: Device | Memory | None) -> tuple[Device, Memory | None]:
        """Return the device and the memory space that a transfer to `target` goes to."""
        if target is None:
            return self.devices[0], None
        if not isinstance(target, Memory):
            return self._check_device(target), None
        if target not in self._device_of_memory:
            raise _other_client_error(target)
        return self._device_of_memory[target], target

    def select(
        self, device: Device | None, devices: Iterable[Device] | None, *, allow_remote: bool = False
    ) -> tuple[Device, ...]:
        """Return the devices that the caller named, or an empty tuple if it named none."""
        if devices is None:
            return () if device is None else (self._check_device(device),)
        if device is not None or not isinstance(devices, Iterable):
            raise InvalidArgumentError(
                f"Got device={device!r} and devices={devices!r}.",
                hint="Give either one device as device, or a list as devices.",
            )
        listed = tuple(self._check_device(x, allow_remote) for x in devices)
        if not listed or len(set(listed)) != len(listed):
            raise InvalidArgumentError(
                f"devices is {list(listed)}.", hint="Name at least one device, and each only once."
            )
        return listed

    def _check_device(self, device: object, allow_remote: bool = False) -> Device:
        if not isinstance(device, Device):
            raise InvalidArgumentError(
                f"{device!r} is not a device.", hint="Use one of client.devices."
            )
        if device in self._local:
            return device
        if device not in self._in_job:
            raise _other_client_error(device)
        if not allow_remote:
            raise InvalidArgumentError(
                f"{device!r} belongs to process {device.process_index}.",
                hint="Use one of client.devices, which belong to this process.",
            )
        return device

    @cached_property
    def _in_job(self) -> frozenset[Device]:
        return frozenset(self.all_devices)

    @cached_property
    def _device_of_memory(self) -> dict[Memory, Device]:
        # The order is reversed so that a shared memory space maps to its first device.
        return {memory: device for device in self.devices[::-1] for memory in device.memories}


def _other_client_error(target: Device | Memory) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"{target!r} belongs to another client.", hint="Use one that belongs to this client."
    )

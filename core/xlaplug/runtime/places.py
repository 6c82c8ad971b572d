"""A client's devices and memory spaces, as the targets of a transfer or a compile."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from xlaplug._native import Device, Memory
from xlaplug.errors import InvalidArgumentError


class Places:
    def __init__(
        self, devices: Sequence[Device], list_all: Callable[[], Sequence[Device]] = tuple
    ) -> None:
        self.devices = tuple(devices)
        self._device_set = frozenset(devices)
        self._list_all = list_all

    @cached_property
    def all_devices(self) -> tuple[Device, ...]:
        """By id and not by rank, since XLA's GPU compiler supports a program only in that order."""
        listed = self._list_all()
        if len(listed) <= len(self.devices):
            return self.devices
        return tuple(sorted(listed, key=lambda device: device.id))

    def __contains__(self, device: Device) -> bool:
        return device in self._device_set

    def device(self, device: object) -> Device:
        if not isinstance(device, Device):
            raise InvalidArgumentError(
                f"{device!r} is not a device.", hint="Use one of client.devices."
            )
        if device in self._device_set:
            return device
        if device in self._in_job:
            raise InvalidArgumentError(
                f"{device!r} belongs to process {device.process_index}.",
                hint="Use one of client.devices, which are this process's own.",
            )
        raise _foreign(device)

    def place(self, target: Device | Memory | None) -> tuple[Device, Memory | None]:
        if target is None:
            return self.devices[0], None
        if not isinstance(target, Memory):
            return self.device(target), None
        if target not in self._owners:
            raise _foreign(target)
        return self._owners[target], target

    def chosen(
        self, device: Device | None, devices: Iterable[Device] | None, *, may_span: bool = False
    ) -> tuple[Device, ...]:
        """Empty when the caller named none. With `may_span`, `devices` may be any process's."""
        if devices is None:
            return () if device is None else (self.device(device),)
        if device is not None or not isinstance(devices, Iterable):
            raise InvalidArgumentError(
                f"Got device={device!r} and devices={devices!r}.",
                hint="Give either one device as device, or a list as devices.",
            )
        listed = tuple(map(self._device_of_job if may_span else self.device, devices))
        if not listed or len(set(listed)) != len(listed):
            raise InvalidArgumentError(
                f"devices is {list(listed)}.", hint="Name at least one device, and each only once."
            )
        return listed

    def _device_of_job(self, device: object) -> Device:
        if isinstance(device, Device) and device in self._in_job:
            return device
        return self.device(device)

    @cached_property
    def _in_job(self) -> frozenset[Device]:
        return frozenset(self.all_devices)

    @cached_property
    def _owners(self) -> dict[Memory, Device]:
        return {memory: device for device in self.devices[::-1] for memory in device.memories}


def _foreign(place: Device | Memory) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"{place!r} belongs to another client.", hint="Use one of this client's."
    )

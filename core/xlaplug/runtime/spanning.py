"""What a program needs when it runs on the devices of several processes."""

import zlib
from collections.abc import Callable, Sequence

from xlaplug import _native
from xlaplug._native import Device
from xlaplug.errors import UnimplementedError
from xlaplug.programs import compile_options
from xlaplug.storage.manifest import Manifest


class Peers:
    """A client's link to the other processes. `check` raises if one is known to have failed."""

    def __init__(self, check: Callable[[], None] = lambda: None) -> None:
        self.check = check
        self._launch_ids: dict[int, _native.LaunchIds] = {}

    def adopt(
        self, native: _native.LoadedExecutable, manifest: Manifest, devices: Sequence[Device]
    ) -> None:
        """Make sure that the plugin took the assignment, and have the program's runs numbered."""
        ids = [device.id for device in devices]
        taken = compile_options.assigned_ids(native.device_assignment())
        if taken and taken != ids:
            raise UnimplementedError(
                f"This plugin put the program on the devices {taken} instead of {ids}.",
                hint="Give those as devices, or compile the program again.",
            )
        # Not from the code, which may differ between a rank that compiles and one that loads.
        key = zlib.crc32(ascii((ids, manifest.spread, manifest.signature)).encode())
        native.set_launch_ids(self._launch_ids.setdefault(key, _native.LaunchIds(key)))

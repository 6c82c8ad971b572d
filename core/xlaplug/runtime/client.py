from collections.abc import Mapping
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from xlaplug import _native
from xlaplug._native import Buffer, Device
from xlaplug.errors import InvalidArgumentError
from xlaplug.options.resolution import Setting, values_of
from xlaplug.options.values import Value
from xlaplug.plugins.base import DevicePlugin
from xlaplug.plugins.choice import Choice
from xlaplug.programs.limits import check_supported
from xlaplug.programs.source import ProgramSource, read_program
from xlaplug.runtime.compiler import compile_for
from xlaplug.runtime.executable import Executable
from xlaplug.runtime.host_arrays import as_array


class Client:
    """A PJRT client, from `create_client`. It lives until it and all that it made are dropped."""

    def __init__(
        self,
        choice: Choice,
        library: _native.Library,
        native: _native.Client,
        settings: Mapping[str, Setting],
    ) -> None:
        self._choice = choice
        self._library = library
        self._native = native
        self._settings = settings
        self._devices = tuple(native.devices())
        self._device_set = frozenset(self._devices)

    @property
    def plugin(self) -> DevicePlugin:
        return self._choice.plugin

    @property
    def platform_name(self) -> str:
        return self._native.platform_name()

    @property
    def platform_version(self) -> str:
        return self._native.platform_version()

    @property
    def process_index(self) -> int:
        return self._native.process_index()

    @property
    def api_version(self) -> tuple[int, int]:
        """The version of the PJRT C API that the plugin implements."""
        return self._library.api_version

    @property
    def attributes(self) -> dict[str, Value]:
        """The plugin's attributes, such as `stablehlo_current_version`."""
        return self._library.attributes()

    @property
    def devices(self) -> list[Device]:
        """The devices that this process can address."""
        return list(self._devices)

    @property
    def create_options(self) -> dict[str, Value]:
        """The options that were sent to the plugin."""
        return values_of(self._settings)

    @property
    def create_option_sources(self) -> dict[str, str]:
        """Where each of `create_options` came from."""
        return {name: setting.source for name, setting in self._settings.items()}

    def put(self, array: ArrayLike, device: Device | None = None) -> Buffer:
        """Copy an array to a device, by default the first. The array may be changed afterwards."""
        return _native.put(
            array if type(array) is np.ndarray else as_array(array, "The value"),
            self._devices[0] if device is None else self._own(device),
        )

    def compile(self, program: ProgramSource, *, device: Device | None = None) -> Executable:
        """Compile StableHLO: text, bytecode, or the path of either.

        With `device`, the program runs there only. Without, it runs where its buffers are.
        """
        target = self._devices[0] if device is None else self._own(device)
        code = read_program(program)
        check_supported(code)
        compile_on = partial(compile_for, self._choice, self._library, self._settings, code)
        return Executable(compile_on(target), compile_on if device is None else None)

    def _own(self, device: Device) -> Device:
        if not isinstance(device, Device):
            raise InvalidArgumentError(f"{device!r} is not a device. Use one of client.devices.")
        if device not in self._device_set:
            raise InvalidArgumentError(
                f"{device!r} belongs to another client. Use one of this client's devices."
            )
        return device

    def __repr__(self) -> str:
        return f"<xlaplug.Client {self._choice.name}, {len(self._devices)} device(s)>"

"""Offers xlaplug's plugins to PyTorch/XLA, which finds this module through an entry point."""

import os
import warnings
from collections.abc import Mapping
from functools import cached_property
from importlib import import_module
from importlib.metadata import entry_points
from typing import Any

from xlaplug import layer
from xlaplug._base.escaping import printable
from xlaplug._base.log import logger
from xlaplug._discovery.choice import Choice
from xlaplug._discovery.discovery import discover
from xlaplug._discovery.hooks import call_hook, chip_count_of
from xlaplug._discovery.selection import best_plugin, select
from xlaplug._options.resolution import Setting, values_of
from xlaplug._runtime import startup

__all__ = ["entry_point", "register_device"]

# torch_xla has devices of its own under these names.
_BUILT_IN = {"cpu", "library"}


class _Adapter:
    """Implements torch_xla's seven hooks. The plugin's class is loaded when one is first called."""

    _name: str | None
    _was_configured = False

    @cached_property
    def _choice(self) -> Choice:
        name = self._name or os.environ.get("PJRT_DEVICE", "").lower()
        return select(best_plugin(discover()) if name in ("", "xlaplug") else name)

    @cached_property
    def _settings(self) -> Mapping[str, Setting]:
        return startup.prepare(self._choice, {}, configured=self._was_configured)

    def library_path(self) -> str:
        """Return the layer's path. A plugin that is newer than torch_xla needs it to execute."""
        startup.load(self._choice, self._settings)
        os.environ["XLAPLUG_LAYER_PLUGIN"] = str(self._choice.library)
        return str(layer.library_path())

    def client_create_options(self) -> dict[str, Any]:
        return values_of(self._settings)

    def requires_xla_coordinator(self) -> bool:
        settings = self._settings  # This configures the process, which may change the answer.
        required = bool(call_hook(self._choice.hardware_plugin.requires_xla_coordinator))
        if not required:
            self._choice.validate("validate_without_store", settings)
        return required

    def physical_chip_count(self) -> int:
        return chip_count_of(self._choice.hardware_plugin)

    def host_index(self) -> int:
        return call_hook(self._choice.hardware_plugin.host_index)

    def configure_single_process(self) -> None:
        call_hook(self._choice.hardware_plugin.configure_single_process)
        self._was_configured = True

    def configure_multiprocess(self, local_rank: int, local_world_size: int) -> None:
        call_hook(self._choice.hardware_plugin.configure_multiprocess, local_rank, local_world_size)
        self._was_configured = True


def register_device(name: str) -> None:
    """Offer a plugin to torch_xla as `PJRT_DEVICE=NAME`, with its name in upper case.

    Call it only for a plugin that `register_plugin` added after `import torch_xla`.
    """
    logger.debug("Registering the plugin %s with torch_xla.", name)
    _plugins().register_plugin(name.upper(), _adapt(name))


def entry_point() -> object:
    """Offer every plugin to torch_xla, and return the one that `PJRT_DEVICE` names.

    torch_xla calls this when it is imported. Names that torch_xla or another package uses are left
    out, and a failure is only a warning. A `DevicePlugin` cannot itself be an entry point in
    `torch_xla.plugins`, so a package that needs one there declares `acme =
    "xlaplug.torch_xla:entry_point"`.
    """
    try:
        taken = {point.name.lower() for point in entry_points(group="torch_xla.plugins")}
        for name in discover().keys() - taken - _BUILT_IN:
            register_device(name)
    except Exception as failure:
        warning = f"xlaplug's plugins are not available to torch_xla: {failure}"
        warnings.warn(printable(warning), stacklevel=1)
    # torch_xla registers this under the entry point's name, so the adapter reads PJRT_DEVICE.
    return _adapt(None)


def _plugins() -> Any:
    return import_module("torch_xla.experimental.plugins")


def _adapt(name: str | None) -> object:
    # The class is made here, because importing torch_xla at the top would be circular.
    base = _plugins().DevicePlugin
    return type("XlaplugPlugin", (_Adapter, base), {"__init__": base.__init__, "_name": name})()

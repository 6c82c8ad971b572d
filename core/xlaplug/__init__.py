"""Find, configure, load and diagnose PJRT plugins.

The public API is what `__all__` lists here, in `xlaplug.errors` and in `xlaplug.host`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from xlaplug import errors, host
from xlaplug.distributed.world import World
from xlaplug.errors import Error
from xlaplug.options.schema import EnvVar, Option, Unchecked
from xlaplug.plugins.base import DevicePlugin
from xlaplug.plugins.discovery import register_plugin
from xlaplug.plugins.listing import PluginInfo, list_plugins
from xlaplug.plugins.selection import get_plugin

__version__ = "0.1.0"

__all__ = [
    "ArrayType",
    "Buffer",
    "Client",
    "Device",
    "DevicePlugin",
    "EnvVar",
    "Error",
    "Executable",
    "Memory",
    "Option",
    "PluginInfo",
    "Unchecked",
    "World",
    "create_client",
    "errors",
    "get_plugin",
    "host",
    "list_plugins",
    "register_plugin",
]

if TYPE_CHECKING:
    from xlaplug.runtime import (
        ArrayType,
        Buffer,
        Client,
        Device,
        Executable,
        Memory,
        create_client,
    )
else:

    def __getattr__(name: str) -> object:
        # The runtime needs NumPy, which takes longer to import than listing plugins does.
        if name not in __all__:
            raise AttributeError(f"module 'xlaplug' has no attribute {name!r}")
        return globals().setdefault(name, getattr(import_module("xlaplug.runtime"), name))

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]

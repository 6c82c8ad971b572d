"""Find, configure, load and diagnose PJRT plugins.

The public API is what `__all__` lists here, and in `checks`, `conformance`, `errors`, `host`,
`jax`, `layer`, `sdk`, `spmd`, `testing`, `torch` and `torch_xla`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from xlaplug import errors, host
from xlaplug._discovery.base import DevicePlugin, TopologySpec
from xlaplug._discovery.discovery import register_plugin
from xlaplug._discovery.listing import PluginInfo, list_plugins
from xlaplug._discovery.selection import get_plugin
from xlaplug._options.schema import EnvVar, Option, Unchecked
from xlaplug.errors import Error

__version__ = "0.1.0"

__all__ = [
    "ArrayType",
    "Buffer",
    "Client",
    "CompileCache",
    "CompiledProgram",
    "Coordinator",
    "Device",
    "DevicePlugin",
    "EnvVar",
    "Error",
    "Executable",
    "Memory",
    "MemoryUse",
    "Model",
    "MutualTls",
    "NamedType",
    "Option",
    "PluginInfo",
    "Topology",
    "TopologySpec",
    "Unchecked",
    "World",
    "create_client",
    "empty",
    "errors",
    "get_plugin",
    "host",
    "list_plugins",
    "register_plugin",
    "spawn",
]

if TYPE_CHECKING:
    from xlaplug._commands.launch.spawning import spawn
    from xlaplug._distributed.coordinator.api import Coordinator
    from xlaplug._distributed.coordinator.tls import MutualTls
    from xlaplug._distributed.world import World
    from xlaplug._programs.models.exported import NamedType
    from xlaplug._runtime import (
        ArrayType,
        Buffer,
        Client,
        CompileCache,
        CompiledProgram,
        Device,
        Executable,
        Memory,
        MemoryUse,
        Topology,
        create_client,
        empty,
    )
    from xlaplug._runtime.models.model import Model
else:
    _MODULES = (
        "checks",
        "conformance",
        "jax",
        "layer",
        "sdk",
        "spmd",
        "testing",
        "torch",
        "torch_xla",
    )
    _DEFINED_IN = {
        "Coordinator": "_distributed.coordinator.api",
        "Model": "_runtime.models.model",
        "MutualTls": "_distributed.coordinator.tls",
        "NamedType": "_programs.models.exported",
        "World": "_distributed.world",
        "spawn": "_commands.launch.spawning",
    }

    def __getattr__(name: str) -> object:
        # These are imported on demand, so that a program pays only for what it uses. NumPy alone
        # takes longer than listing plugins.
        if name in _MODULES:
            return import_module(f"xlaplug.{name}")
        if name not in __all__:
            raise AttributeError(f"module 'xlaplug' has no attribute {name!r}")
        module = import_module(f"xlaplug.{_DEFINED_IN.get(name, '_runtime')}")
        return globals().setdefault(name, getattr(module, name))

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]

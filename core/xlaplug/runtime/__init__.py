"""Loading a plugin, creating its client, and running programs on it."""

from xlaplug._native import Buffer, Device, Memory
from xlaplug.programs.array_type import ArrayType
from xlaplug.runtime.client import Client
from xlaplug.runtime.compiled import CompiledProgram, MemoryUse
from xlaplug.runtime.executable import Executable
from xlaplug.runtime.host_arrays import empty
from xlaplug.runtime.startup import create_client
from xlaplug.runtime.topology import Topology
from xlaplug.storage.cache import CompileCache

__all__ = [
    "ArrayType",
    "Buffer",
    "Client",
    "CompileCache",
    "CompiledProgram",
    "Device",
    "Executable",
    "Memory",
    "MemoryUse",
    "Topology",
    "create_client",
    "empty",
]

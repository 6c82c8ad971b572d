"""Loading a plugin, creating its client, and running programs on it."""

from xlaplug._native import Buffer, Device, Memory
from xlaplug._programs.array_type import ArrayType
from xlaplug._programs.storage.cache import CompileCache
from xlaplug.runtime.client import Client
from xlaplug.runtime.compiled import CompiledProgram, MemoryUse
from xlaplug.runtime.executable import Executable
from xlaplug.runtime.host_arrays import empty
from xlaplug.runtime.startup import create_client
from xlaplug.runtime.topology import Topology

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

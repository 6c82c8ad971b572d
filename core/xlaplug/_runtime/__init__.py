"""Loading a plugin, creating its client, and running programs on it."""

from xlaplug._native import Buffer, Device, Memory
from xlaplug._programs.array_type import ArrayType
from xlaplug._programs.storage.cache import CompileCache
from xlaplug._runtime.client import Client
from xlaplug._runtime.compiled import CompiledProgram, MemoryUse
from xlaplug._runtime.executable import Executable
from xlaplug._runtime.host_arrays import empty
from xlaplug._runtime.startup import create_client
from xlaplug._runtime.topology import Topology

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

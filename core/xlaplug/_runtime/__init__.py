"""Loading a plugin, creating its client, and running programs on it."""

from xlaplug._native import Buffer as Buffer
from xlaplug._native import Device as Device
from xlaplug._native import Memory as Memory
from xlaplug._programs.array_type import ArrayType as ArrayType
from xlaplug._programs.storage.cache import CompileCache as CompileCache
from xlaplug._runtime.client import Client as Client
from xlaplug._runtime.compiled import CompiledProgram as CompiledProgram
from xlaplug._runtime.compiled import MemoryUse as MemoryUse
from xlaplug._runtime.executable import Executable as Executable
from xlaplug._runtime.host_arrays import empty as empty
from xlaplug._runtime.startup import create_client as create_client
from xlaplug._runtime.topology import Topology as Topology

"""Loading a plugin, creating its client, and running programs on it."""

from xlaplug._native import Buffer, Device, Memory
from xlaplug.programs.array_type import ArrayType
from xlaplug.runtime.client import Client
from xlaplug.runtime.executable import Executable
from xlaplug.runtime.startup import create_client

__all__ = ["ArrayType", "Buffer", "Client", "Device", "Executable", "Memory", "create_client"]

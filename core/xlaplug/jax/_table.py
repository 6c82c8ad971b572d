"""Hands a plugin's function table to JAX."""

import ctypes
import os
from pathlib import Path

from xlaplug import layer

# A capsule keeps a pointer to its name, so the name must outlive it.
_CAPSULE_NAME = b"pjrt_c_api"


def table_through_layer(library: Path) -> object:
    """Return the function table as a capsule. The layer lets a plugin be newer than JAX."""
    open_plugin = ctypes.CDLL(str(layer.library_path())).XlaplugLayerOpen
    open_plugin.restype = ctypes.c_void_p
    return capsule_of(open_plugin(os.fsencode(library)))


def capsule_of(table: int) -> object:
    signature = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
    )
    new_capsule = signature(("PyCapsule_New", ctypes.pythonapi))
    return new_capsule(table, _CAPSULE_NAME, None)


def address_in(capsule: object) -> int:
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address: int = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, _CAPSULE_NAME)
    return address

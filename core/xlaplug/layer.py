"""The native files that are installed with xlaplug: the layer, and the headers for plugins.

Each function raises NotFoundError if its file is missing from the installation.
"""

from importlib.util import find_spec
from pathlib import Path

from xlaplug.errors import NotFoundError

__all__ = ["include_path", "library_path", "preload_path"]


def library_path() -> Path:
    """Return the path of the layer, a PJRT plugin that forwards to `XLAPLUG_LAYER_PLUGIN`."""
    return _installed("libxlaplug_layer.so")


def preload_path() -> Path:
    """Return the library for `LD_PRELOAD` that puts the layer in front of every loaded plugin.

    That library finds the layer in its own folder.
    """
    return _installed("libxlaplug_preload.so")


def include_path() -> Path:
    """Return the folder with `pjrt_c_api.h` and the C++ SDK's headers."""
    return _installed("include")


def _installed(name: str) -> Path:
    # The files are beside the compiled module, which an editable install puts in another folder.
    native = find_spec("xlaplug._native")
    if native and native.origin and (path := Path(native.origin).with_name(name)).exists():
        return path
    raise NotFoundError(f"This installation of xlaplug is missing {name}.", hint="Reinstall it.")

"""The native files that are installed with xlaplug: the layer, and the headers for plugins."""

from importlib.util import find_spec
from pathlib import Path

from xlaplug.errors import NotFoundError

__all__ = ["include_path", "library_path", "preload_path"]


def library_path() -> Path:
    """A PJRT plugin that forwards to the one that XLAPLUG_LAYER_PLUGIN names."""
    return _installed("libxlaplug_layer.so")


def preload_path() -> Path:
    """For LD_PRELOAD: it puts the layer before every plugin that a program loads."""
    return _installed("libxlaplug_preload.so")


def include_path() -> Path:
    """The folder with pjrt_c_api.h and the SDK's headers."""
    return _installed("include")


def _installed(name: str) -> Path:
    # Beside the compiled module, which an editable install keeps apart from this file.
    native = find_spec("xlaplug._native")
    if native and native.origin and (path := Path(native.origin).with_name(name)).exists():
        return path
    raise NotFoundError(f"This installation of xlaplug lacks {name}.", hint="Reinstall it.")

"""Plugins that consist of a library alone, without a DevicePlugin class."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from xlaplug._base import files, text
from xlaplug._discovery.base import DevicePlugin
from xlaplug._discovery.hooks import absolute_path
from xlaplug.errors import InvalidArgumentError

_JSON_FORM = 'Write {"library_path": "...", "create_options": {...}}.'
_MAX_JSON_BYTES = 1 << 20


class BareLibrary(DevicePlugin):
    """A library that the user named. It ranks above every plugin that was only discovered."""

    priority = 400

    def __init__(
        self, library: Path, options: Mapping[str, Any] | None = None, file: Path | None = None
    ) -> None:
        self._library = library
        self._options = dict(options or {})
        self.file = file

    def library_path(self) -> str:
        return str(self._library)

    def client_create_options(self) -> Mapping[str, Any]:
        return dict(self._options)


class WheelLibrary(BareLibrary):
    """A library found in a wheel. Its chips cannot be counted."""

    priority = DevicePlugin.priority
    # The name that the wheel registers with JAX, if its source shows it.
    jax_name: str | None = None


def plugin_at(path: Path) -> BareLibrary:
    """Return the plugin for a library, or for a JSON file that names a library and options."""
    path = files.as_stored(files.checked_path(path))
    if path.suffix.lower() != ".json":
        return BareLibrary(path)
    data = files.read_bytes(path, limit=_MAX_JSON_BYTES)
    try:
        config = text.parse_json(text.decode(data, "strict"))
    except UnicodeError:
        raise InvalidArgumentError(
            f"{path} is not valid Unicode.", hint="Save it as UTF-8."
        ) from None
    except ValueError as failure:
        raise InvalidArgumentError(
            f"{path} is not valid JSON: {failure}.", hint=_JSON_FORM
        ) from None
    library = config.get("library_path") if isinstance(config, dict) else None
    if not isinstance(library, str) or not library.strip():
        raise InvalidArgumentError(f"{path} has no library_path.", hint=_JSON_FORM)
    if unknown := config.keys() - {"library_path", "create_options"}:
        key = text.short_repr(min(unknown))
        raise InvalidArgumentError(f"{path} has the unknown key {key}.", hint=_JSON_FORM)
    options = config.get("create_options") or {}
    if not isinstance(options, dict):
        raise InvalidArgumentError(f"create_options in {path} is not an object.", hint=_JSON_FORM)
    try:
        files.checked_path(library)
    except InvalidArgumentError as error:
        raise error._with_context(f"library_path in {path}: ") from None
    return BareLibrary(_locate(library.strip(), path.parent), options, path)


def short_name(long_name: str) -> str:
    """`xla_rocm7` is rocm, `libpjrt_acme.so` is acme and `xla_cpu_pjrt` is cpu."""
    stem = long_name.lower().partition(".")[0]
    if stem.startswith("xla_"):
        stem = stem.rstrip("0123456789")
    if "." in long_name:
        stem = stem.removeprefix("lib")
    words = re.split(r"[-_]", stem)
    common_words = ("xla", "jax", "pjrt", "plugin", "c", "api")
    return "_".join(word for word in words if word not in common_words) or stem


def _locate(library: str, folder: Path) -> Path:
    # JAX reads a relative path from the working directory, so files written for it rely on that.
    from_cwd = files.as_stored(absolute_path(library))
    beside = files.as_stored(absolute_path(folder / library))
    return beside if not library.startswith("~") and os.path.exists(beside) else from_cwd

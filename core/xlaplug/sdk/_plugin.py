"""The plugin class of a Python backend, and its own copy of the generic library."""

import atexit
import os
import re
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from xlaplug._base.text import setting
from xlaplug._discovery.base import DevicePlugin
from xlaplug.sdk._backend import Backend


class PythonPlugin(DevicePlugin):
    """A `DevicePlugin` whose library forwards to a `Backend`. A subclass must set `backend`."""

    backend: type[Backend]
    """The class of which each client gets one instance.

    Make it a property if its import is slow, because listing plugins imports the plugin's class.
    """

    flag_variables: Sequence[str] = ()
    """Empty, so that no child process tries XLA's flags before a client is created."""
    _library_works_alone = False

    def library_path(self) -> str:
        """Return this plugin's copy of the generic library, which any PJRT host can load.

        PJRT gives a library no other way to know which plugin it is. The copy is made once, in the
        user's cache folder.
        """
        kind = type(self)
        try:
            home = Path(setting("XDG_CACHE_HOME") or "~/.cache").expanduser()
            return str(_copy_for(kind, home.absolute() / "xlaplug-libraries"))
        except (OSError, RuntimeError):
            # In a container, the user often has no home folder.
            return str(_copy_for(kind, _folder_of_this_process()))


def _copy_for(kind: type, root: Path) -> Path:
    import hashlib

    from xlaplug import layer
    from xlaplug._base.files import replacing

    generic = layer._installed("libxlaplug_python.so")
    stat = generic.stat()
    key = (sys.executable, kind.__module__, kind.__qualname__, stat.st_mtime_ns, stat.st_size)
    folder = root / hashlib.sha256(ascii(key).encode()).hexdigest()[:16]
    name = re.sub(r"[^a-z0-9]", "", kind.__name__.lower().removesuffix("plugin")) or "python"
    library = folder / f"libpjrt_{name}.so"
    if not library.exists():
        with replacing([folder]) as replacement:
            # The library starts this interpreter in a host that is not Python.
            with replacement.open(folder / "interpreter", 0o644) as file:
                file.write(os.fsencode(sys.executable))
            with replacement.open(library, 0o755) as file:
                file.write(generic.read_bytes())
    return library


@cache
def _folder_of_this_process() -> Path:
    import shutil
    import tempfile

    folder, owner = tempfile.mkdtemp(prefix="xlaplug-"), os.getpid()

    @atexit.register
    def remove() -> None:
        # A forked child inherits this handler, and must leave the folder to its parent.
        if os.getpid() == owner:
            shutil.rmtree(folder, ignore_errors=True)

    return Path(folder)

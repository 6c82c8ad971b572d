"""A whole PJRT plugin in Python: subclass `Backend`, and name it in a `PythonPlugin`."""

from importlib import import_module
from typing import TYPE_CHECKING

from xlaplug.sdk._backend import Backend, Executable, JobDevice
from xlaplug.sdk._plugin import PythonPlugin

__all__ = ["Backend", "Executable", "JobDevice", "Program", "PythonPlugin", "Sharding", "Store"]

if TYPE_CHECKING:
    from xlaplug.sdk._program import Program
    from xlaplug.sdk._sharding import Sharding
    from xlaplug.sdk._store import Store
else:

    def __getattr__(name: str) -> object:
        # These are imported on demand, because listing plugins imports this package.
        if name not in __all__:
            raise AttributeError(f"module 'xlaplug.sdk' has no attribute {name!r}")
        return getattr(import_module(f"xlaplug.sdk._{name.lower()}"), name)

    def __dir__() -> list[str]:
        return __all__

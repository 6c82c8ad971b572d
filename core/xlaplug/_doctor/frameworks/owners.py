"""Finds the installed package that a module or a file belongs to."""

from collections.abc import Iterable
from importlib.machinery import PathFinder
from pathlib import Path

from xlaplug._doctor.frameworks.failure import Frame
from xlaplug._doctor.inventory import Inventory
from xlaplug.checks._packages import Package

# The package of each module that the frameworks import. No other name is ever offered for
# installation by guess, since anyone may publish a package under a module's name.
PACKAGE_OF_MODULE = {
    **{name: name for name in ("jax", "jaxlib", "numpy", "scipy", "torch", "requests", "six")},
    **{name: name for name in ("flax", "optax", "chex", "sympy", "networkx", "jinja2", "psutil")},
    **{name: name for name in ("packaging", "setuptools", "filelock", "fsspec", "flatbuffers")},
    **{name: name for name in ("etils", "msgpack", "toolz", "rich", "tensorstore", "mpmath")},
    "_XLAC": "torch-xla",
    "torch_xla": "torch-xla",
    "absl": "absl-py",
    "cloud_tpu_client": "cloud-tpu-client",
    "distutils": "setuptools",
    "google": "protobuf",
    "haiku": "dm-haiku",
    "importlib_metadata": "importlib-metadata",
    "importlib_resources": "importlib-resources",
    "ml_dtypes": "ml-dtypes",
    "opt_einsum": "opt-einsum",
    "orbax": "orbax-checkpoint",
    "pkg_resources": "setuptools",
    "tree": "dm-tree",
    "typing_extensions": "typing-extensions",
    "yaml": "pyyaml",
}


class Owners:
    def __init__(self, inventory: Inventory) -> None:
        self.packages, self.python = inventory.packages, inventory.python
        self.installer = inventory.installer
        self._by_file: dict[Path, Package | None] = {}

    def of_module(self, module: str) -> Package | None:
        top = module.partition(".")[0]
        if named := self.packages.get(PACKAGE_OF_MODULE.get(top, top)):
            return named
        return next(filter(None, map(self.packages.owner_of, self.locations(top))), None)

    def of_file(self, path: Path) -> Package | None:
        if path not in self._by_file:
            # Some installers record no files, so the folder's name is the next best evidence.
            top = self.module_at(path)
            by_name = self.packages.get(PACKAGE_OF_MODULE.get(top, top)) if top else None
            self._by_file[path] = self.packages.owner_of(path) or by_name
        return self._by_file[path]

    def of_frames(self, frames: Iterable[Frame]) -> list[Package]:
        """Return the packages that the frames are in, beginning with the innermost."""
        owners = (self.of_file(frame.path) for frame in reversed(list(frames)))
        return list(dict.fromkeys(filter(None, owners)))

    def module_at(self, path: Path) -> str:
        """Return the top-level module that `path` is part of, or ""."""
        entries = [entry for entry in self.python.path if path.parent.is_relative_to(entry)]
        return path.relative_to(max(entries, key=len)).parts[0].partition(".")[0] if entries else ""

    def locations(self, module: str) -> list[Path]:
        """Return each file that provides a top-level module, beginning with the one in use."""
        specs = (PathFinder.find_spec(module, [entry]) for entry in dict.fromkeys(self.python.path))
        return [Path(spec.origin) for spec in specs if spec and spec.origin]

    def install(self, name: str, *requirements: str) -> str:
        """Return a command for the installer of the package `name`."""
        return self.installer(self.packages.get(name)).install(*requirements)

    def upgrade(self, *packages: Package) -> str:
        names = [package.name for package in packages]
        for group in (("jax", "jaxlib"), ("torch", "torch-xla")):
            if set(group) & set(names):
                names += filter(self.packages.get, group)
        return self.installer(packages[0]).install(*names, upgrade=True)

    def reinstall(self, *packages: Package) -> str:
        return self.installer(packages[0]).reinstall(*packages)

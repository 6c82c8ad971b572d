"""Finds the packages that were built for NumPy 1, many of which do not declare that limit."""

import mmap
from collections.abc import Iterator
from contextlib import suppress

from packaging.specifiers import SpecifierSet

from xlaplug._doctor.pins import Pin
from xlaplug.checks._packages import Package, Packages

# An extension imports NumPy's C API by one of these names. A build for NumPy 2 has both.
_NAME_IN_1, _NAME_IN_2 = b"numpy.core.", b"numpy._core"
_MAX_FILES_READ = 20


def numpy_1_pins(packages: Packages) -> Iterator[Pin]:
    numpy = packages.get("numpy")
    for package in packages if numpy and numpy.version.major < 2 else ():
        needs_numpy = any(need.name == "numpy" for need, _ in package._all_requirements)
        if needs_numpy and _is_built_for_numpy_1(package):
            yield Pin(package, "numpy", SpecifierSet("<2"), because="it was built for NumPy 1")


def _is_built_for_numpy_1(package: Package) -> bool:
    extensions = [x for x in package.files if x.endswith(".so") and ".cpython-" in x]
    for name in extensions[:_MAX_FILES_READ]:
        with (
            suppress(OSError, ValueError),
            (package.site / name).open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            if data.find(_NAME_IN_2) >= 0:
                return False
            if data.find(_NAME_IN_1) >= 0:
                return True
    return False

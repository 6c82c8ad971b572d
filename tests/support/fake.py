"""Builds the fake plugin, and reads what it recorded."""

import ctypes
import os
import shlex
import subprocess
from pathlib import Path

from xlaplug import layer

SOURCES = Path(__file__).parents[1] / "fake_plugin"


def cxx(*arguments):
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    flags = ["-std=c++17", "-fPIC", "-Wall", "-Wextra", "-isystem", layer.include_path()]
    if os.environ.get("CI"):
        flags.append("-Werror")
    subprocess.run([*compiler, *flags, *arguments], check=True)


class FakeBuilder:
    def __init__(self, folder):
        self._folder = folder
        self._built = {}
        self._objects = [folder / f"{name}.o" for name in ("exchange", "faults", "functions")]
        for path in self._objects:
            cxx("-fvisibility=hidden", "-c", SOURCES / f"{path.stem}.cc", "-o", path)

    def variant(self, **macros):
        flags = tuple(f"-D{name}={value}" for name, value in macros.items())
        if flags not in self._built:
            path = self._folder / f"variant{len(self._built)}.so"
            sources = [SOURCES / "variant.cc", *self._objects]
            if "ACCELERATOR" in macros:
                sources.append(SOURCES / "accelerator.cc")
            cxx("-fvisibility=hidden", "-shared", *flags, *sources, "-o", path)
            self._built[flags] = path
        return self._built[flags]


class Fake(os.PathLike):
    """A copy of its own, since a library keeps its state for the life of the process."""

    def __init__(self, path):
        self.path = path

    def __fspath__(self):
        return str(self.path)

    __str__ = __fspath__

    @property
    def control(self):
        library = ctypes.CDLL(str(self.path))
        library.FakeRecordedOptions.restype = library.FakeExchanged.restype = ctypes.c_char_p
        return library

    @property
    def is_loaded(self):
        return bytes(self.path) in Path("/proc/self/maps").read_bytes()

    def exchanged(self):
        return self.control.FakeExchanged().decode()

    def recorded_options(self):
        """By name: PJRT's number for the type, the size, and the value as text."""
        rows = (x.split("\t") for x in self.control.FakeRecordedOptions().decode().splitlines())
        return {name: (int(kind), int(size), value) for name, kind, size, value in rows}

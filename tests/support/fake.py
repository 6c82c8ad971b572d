"""Builds the fake plugin, and reads what it recorded."""

import ctypes
import fcntl
import hashlib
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
    """Builds each variant once, for all the processes of a test run that share the folder."""

    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self._folder = folder

    def variant(self, **macros):
        # Parsing the SDK takes most of the time, so everything that needs it is one object.
        parts = ("accelerator.cc", "exchange.cc", "faults.cc")
        includes = [f"-include{SOURCES / name}" for name in parts]
        common = self._build_once("common.o", "-c", *includes, SOURCES / "functions.cc")
        flags = [f"-D{name}={value}" for name, value in macros.items()]
        name = hashlib.sha256(repr(flags).encode()).hexdigest()[:16] + ".so"
        return self._build_once(name, "-shared", *flags, SOURCES / "variant.cc", common)

    def _build_once(self, name, *arguments):
        path = self._folder / name
        with open(path.with_suffix(".lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                cxx("-fvisibility=hidden", *arguments, "-o", path.with_suffix(".part"))
                path.with_suffix(".part").rename(path)
        return path


class Fake(os.PathLike):
    """A private copy of the fake, because a library keeps its state until the process ends."""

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
        """Map each name to PJRT's number for the type, the size, and the value as text."""
        rows = (x.split("\t") for x in self.control.FakeRecordedOptions().decode().splitlines())
        return {name: (int(kind), int(size), value) for name, kind, size, value in rows}

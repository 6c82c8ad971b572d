"""Writes stand-ins for the frameworks, with extension modules that the real loader opens."""

import sysconfig

from support.environments import PLAIN_JAX, build_library
from support.machine import write

SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")
# The torch_xla below chooses its device and words its errors as release 2.9 does.
TORCH = """
__version__ = "0"
class Tensor:
    __add__ = cpu = lambda self, *_: self
def ones(size, device): return Tensor()
"""
TORCH_XLA = """
import os, sys, types
known = {"TPU": None}
sys.modules["torch_xla.experimental.plugins"] = types.SimpleNamespace(_plugin_registry=known)
def device():
    name = os.environ.setdefault("PJRT_DEVICE", "CPU")
    if not name:
        raise RuntimeError("$PJRT_DEVICE is not set.")
    if name == "TPU":
        raise OSError("libtpu not found")
    if name not in ("CPU", *known):
        raise RuntimeError(f"No PjRtPlugin registered for: {name}. Make sure")
"""


def module(env, name, version, source="", *requires, package=None, files=()):
    """Install a package that has one module."""
    path = f"{name}/__init__.py"
    write(env.site / path, source)
    env.package(package or name, version, *requires, files=[path, *files])


def jax(env, source, version="0.10.2"):
    env.jax(version, module=f"{PLAIN_JAX}\n{source}")


def extension(env, name, source="", **arguments):
    """Build an extension module that can be imported, and return its path in site-packages."""
    path = name.replace(".", "/") + SUFFIX
    # This is the layout of a PyModuleDef, which spares the tests Python's headers.
    start = f"""
        void* PyModuleDef_Init(void*);
        static struct {{ long head[5]; char* name; long rest[7]; }} def = {{{{1}}, "{name}"}};
        void* PyInit_{name.rpartition(".")[2]}() {{ return PyModuleDef_Init(&def); }}
    """
    build_library(env.site / path, start + source, **arguments)
    return path


def torch_xla(env, source="", version="2.9.0", files=(), torch="", torch_version=None):
    module(env, "torch", torch_version or version, TORCH + torch)
    module(env, "torch_xla", version, TORCH_XLA + source, files=files)


def rpath(folder):
    return f"-Wl,--enable-new-dtags,-rpath,{folder}"

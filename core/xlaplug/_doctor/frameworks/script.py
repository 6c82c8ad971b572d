"""Starts a framework. It runs in the examined Python, which may be 3.7 and lack xlaplug."""

from __future__ import annotations

import ctypes
import faulthandler
import json
import logging
import os
import signal
import sys
import traceback
from contextlib import nullcontext
from importlib import import_module
from importlib.machinery import ExtensionFileLoader
from importlib.util import find_spec
from typing import Any

_SET_PARENT_DEATH_SIGNAL = 1
# The files that the real loader opened, and its error for each file that it refused.
_loaded: list[str] = []
_refused: dict[str, str] = {}
_logged: list[dict[str, Any]] = []


def report(**answers: object) -> None:
    os.write(int(sys.argv[1]), json.dumps(answers).encode() + b"\n")


def describe(failure: BaseException) -> dict[str, Any]:
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        paths = [line[line.find("/") :].rstrip("\n") for line in maps if ".so" in line]
    lines = traceback.format_exception(type(failure), failure, failure.__traceback__)
    return {
        "raised": f"{type(failure).__name__}: {failure}",
        "traceback": "".join(lines),
        "mapped": list(dict.fromkeys(paths)),
        "loaded": list(_loaded),
        "refused": dict(_refused),
    }


def watch_loader(owner: type, method: str) -> None:
    """Record each file that `method` opens, since the loader's errors seldom name that file."""
    original = getattr(owner, method)

    def load(self: Any, *arguments: Any, **options: Any) -> Any:
        path = str(self.path if owner is ExtensionFileLoader else (*arguments, "")[0])
        report(loading=path)
        try:
            result = original(self, *arguments, **options)
        except (ImportError, OSError) as failure:
            _refused[path] = str(failure)
            raise
        finally:
            report(loading=None)
        _loaded.append(path)
        return result

    setattr(owner, method, load)


def watch_log() -> None:
    """JAX only logs an exception from a plugin's registration, which is often the cause."""
    make_record = logging.getLogRecordFactory()

    def record(*arguments: Any, **options: Any) -> logging.LogRecord:
        made = make_record(*arguments, **options)
        failure = sys.exc_info()[1]
        if failure and str(made.name).startswith("jax") and made.levelno >= logging.WARNING:
            _logged.append(describe(failure))
            report(logged=_logged)
        return made

    logging.setLogRecordFactory(record)


def load(name: str) -> Any:
    report(step=f"import {name}")
    return import_module(name)


def exists(name: str) -> bool:
    try:
        return find_spec(name) is not None
    except ModuleNotFoundError:
        return False


def start_jax(request: dict[str, Any]) -> None:
    jax = load("jax")
    report(step="jax.devices()", version=jax.__version__, modules=top_level_modules())
    # The doctor sends a line when its own probes have released the chips.
    if not sys.stdin.readline():
        return
    bridge = sys.modules.get("jax._src.xla_bridge") or sys.modules.get("jax._src.lib.xla_bridge")
    try:
        devices = jax.devices()
    finally:
        report(known=sorted(getattr(bridge, "_backend_factories", ())))
    errors = getattr(bridge, "_backend_errors", None) or {}
    report(backend=devices[0].platform, devices=len(devices), kind=devices[0].device_kind)
    report(errors={str(name): str(error) for name, error in errors.items()})
    if hasattr(jax, "numpy"):
        report(step="its first computation")
        # JAX_TRANSFER_GUARD is meant for the user's own program.
        with getattr(jax, "transfer_guard", nullcontext)("allow"):
            # Showing the result copies it into an array of NumPy.
            repr((jax.numpy.arange(8) + 1).block_until_ready())
    for name in request["submodules"]:
        report(step=f"import {name}")
        if exists(name):
            import_module(name)
    report(finished=True)
    if request["libraries"]:
        try_libraries(request)


def try_libraries(request: dict[str, Any]) -> None:
    """Import each library on top of JAX that is small, or that seems to use a missing name."""
    namespace: dict[str, Any] = {}
    exec(request["scanner"], namespace)
    failures, later_uses = {}, {}
    for module, folders, is_known in request["libraries"]:
        is_suspect, later_uses[module] = namespace["scan"](folders, is_known, request["everyday"])
        try:
            if is_suspect:
                report(library=module)
                import_module(module)
        except Exception as failure:
            failures[module] = describe(failure)
        report(library=None, library_failures=failures, later_uses=later_uses)


def start_torch_xla(_: dict[str, Any]) -> None:
    # _XLAC finds torch's libraries only if they are loaded already.
    torch = load("torch")
    torch_xla = load("torch_xla")
    registry = sys.modules.get("torch_xla.experimental.plugins")
    report(known=sorted(getattr(registry, "_plugin_registry", ())), modules=top_level_modules())
    report(step="choosing its device", version=getattr(torch_xla, "__version__", ""))
    if not sys.stdin.readline():
        return
    try:
        if hasattr(torch_xla, "device"):
            device = torch_xla.device()
        elif exists("torch_xla.core.xla_model"):
            device = import_module("torch_xla.core.xla_model").xla_device()
        else:
            return
    finally:
        # torch_xla records its own choice in this variable.
        report(device=os.environ.get("PJRT_DEVICE"))
    report(step="its first computation")
    if hasattr(torch, "ones"):
        (torch.ones(8, device=device) + 1).cpu()
    report(backend=os.environ.get("PJRT_DEVICE") or str(device))


def start_torch(_: dict[str, Any]) -> None:
    report(version=getattr(load("torch"), "__version__", ""))


def top_level_modules() -> dict[str, str | None]:
    """Return the file of each module that Python looked for on its path."""
    names = [name for name in list(sys.modules) if "." not in name]
    specs = [(name, getattr(sys.modules[name], "__spec__", None)) for name in names]
    return {name: spec.origin for name, spec in specs if spec and spec.has_location}


def main(request: dict[str, Any]) -> None:
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL, 0, 0, 0)
    faulthandler.enable(request["stack"], all_threads=False)
    watch_loader(ExtensionFileLoader, "create_module")
    watch_loader(ctypes.CDLL, "__init__")
    watch_log()
    start = {"jax": start_jax, "torch_xla": start_torch_xla, "torch": start_torch}
    start[request["module"]](request)
    report(finished=True)


if __name__ == "__main__":
    try:
        main(json.loads(sys.argv[2]))
    except Exception as failure:
        report(failure=describe(failure))
    sys.stderr.flush()
    os._exit(0)

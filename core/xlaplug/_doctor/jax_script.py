"""Asks JAX for its backend. It runs in the examined Python, which may be old and lack xlaplug."""

from __future__ import annotations

import ctypes
import json
import os
import signal
import sys
from importlib import import_module
from importlib.util import find_spec

_SET_PARENT_DEATH_SIGNAL = 1


def report(**answers: object) -> None:
    os.write(int(sys.argv[1]), json.dumps(answers).encode() + b"\n")


def main() -> None:
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL, 0, 0, 0)
    report(step="import jax", origin=getattr(find_spec("jax"), "origin", None))
    jax = import_module("jax")
    report(step="jax.devices()", version=jax.__version__)
    # The doctor sends a line when its own probes have released the chips.
    if sys.stdin.readline():
        devices = jax.devices()
        bridge = sys.modules.get("jax._src.xla_bridge")
        errors = getattr(bridge, "_backend_errors", None) or {}
        report(backend=devices[0].platform, devices=len(devices), kind=devices[0].device_kind)
        report(errors={str(name): str(error) for name, error in errors.items()})
        if devices[0].platform != "cpu":
            report(step="its first computation")
            (jax.numpy.arange(8) + 1).block_until_ready()
    report(finished=True)


if __name__ == "__main__":
    try:
        main()
    except Exception as failure:
        report(raised=f"{type(failure).__name__}: {failure}")
    sys.stderr.flush()
    os._exit(0)

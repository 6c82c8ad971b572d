"""Checks that the GPUs have free memory, and names the processes that hold it."""

from collections.abc import Iterator
from typing import Any

from xlaplug import host
from xlaplug.checks import Checkup, Finding, describe_process, shell
from xlaplug_plugins.cuda import gpus
from xlaplug_plugins.cuda.checks import facts
from xlaplug_plugins.cuda.checks.effects import RUN_FAILURES

# A context and NVIDIA's libraries take about this much before any array is created.
_STARTUP_BYTES = 1 << 29
# These variables take precedence over JAX's own.
_OVERRIDING_JAX = ("XLAPLUG_CUDA_PREALLOCATE", "PJRT_ALLOCATOR_PREALLOCATE")


def free_memory(checkup: Checkup) -> Iterator[Finding]:
    if not checkup.chips:
        return
    options = checkup.options
    fraction = min(options.get("memory_fraction", 0.75), 1)
    preallocates = options.get("preallocate", True) and options.get("allocator") != "platform"
    for gpu in _own_gpus(checkup):
        holders = sorted(gpu.get("holders", ()), key=lambda holder: -holder[1])[:5]
        # The driver reserves a little memory, which must not count as use by another process.
        is_taken = holders or gpu["free"] < 0.9 * gpu["total"]
        wanted = fraction * gpu["total"] if preallocates else 0
        if not is_taken or gpu["free"] >= max(wanted, _STARTUP_BYTES):
            continue
        message = f"GPU {gpu['index']} has {_gib(gpu['free'])} free of {_gib(gpu['total'])}"
        fix, command = "Stop the processes that hold the memory, or use another GPU.", ""
        if gpu["free"] >= _STARTUP_BYTES:
            message += f", and a new process would take {_gib(wanted)} at once"
            fix = "To share the GPU, turn off preallocation in every process that uses it:"
            names = ("XLA_PYTHON_CLIENT_PREALLOCATE", *filter(host.getenv, _OVERRIDING_JAX))
            command = "; ".join(shell.export(name, "false") for name in names)
        rows = "".join(f"\n  {describe_process(pid)} holds {_gib(size)}" for pid, size in holders)
        yield Finding(
            "gpu-memory-held",
            "warning",
            f"{message}." + (rows or " The processes that hold the rest are not visible here."),
            fix,
            command=command,
            explains=RUN_FAILURES if gpu["free"] < _STARTUP_BYTES else (),
        )


def _own_gpus(checkup: Checkup) -> list[dict[str, Any]]:
    """Return NVML's data for this process's GPUs. NVML lists all GPUs, in its own order."""
    all_gpus = checkup.ask_child(f"{facts.NATIVE}:ask_memory").get("gpus", [])
    by_name = {name: gpu for gpu in all_gpus for name in (gpu.get("uuid"), str(gpu["index"]))}
    uuids = [gpu["uuid"] for gpu in facts.driver_info(checkup).get("gpus", ())]
    names = uuids if uuids and set(uuids) <= by_name.keys() else gpus.visible_entries()
    shown = all_gpus if names is None else [by_name[name] for name in names if name in by_name]
    chosen = checkup.options.get("visible_devices") or range(len(shown))
    return [shown[index] for index in chosen if index < len(shown)]


def _gib(size: float) -> str:
    return f"{size / 2**30:.1f} GiB"

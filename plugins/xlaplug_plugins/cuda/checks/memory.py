"""Whether the GPUs have room, and who has taken it."""

from collections.abc import Iterator
from typing import Any

from xlaplug.checks import Checkup, Finding, describe_process, shell
from xlaplug_plugins.cuda import gpus
from xlaplug_plugins.cuda.checks import facts
from xlaplug_plugins.cuda.checks.effects import ON_PROGRAMS
from xlaplug_plugins.cuda.checks.settings import preallocation_variables

# About what a context and NVIDIA's libraries take before any array is made.
_LEAST_TO_START = 1 << 29


def free_memory(checkup: Checkup) -> Iterator[Finding]:
    if not checkup.chips:
        return
    options = checkup.options
    fraction = min(options.get("memory_fraction", 0.75), 1)
    preallocates = options.get("preallocate", True) and options.get("allocator") != "platform"
    for gpu in _own_gpus(checkup):
        holders = sorted(gpu.get("holders", ()), key=lambda holder: -holder[1])[:5]
        # The driver keeps a little for itself, which a share near 1 would otherwise seem to lack.
        is_taken = holders or gpu["free"] < 0.9 * gpu["total"]
        wanted = fraction * gpu["total"] if preallocates else 0
        if not is_taken or gpu["free"] >= max(wanted, _LEAST_TO_START):
            continue
        message = f"GPU {gpu['index']} has {_gib(gpu['free'])} free of {_gib(gpu['total'])}"
        fix, command = "End what holds it, or use another GPU.", ""
        if gpu["free"] >= _LEAST_TO_START:
            message += f", and a new process would take {_gib(wanted)} at once"
            fix = "To share the GPU, have every process on it allocate as it goes:"
            command = "; ".join(shell.export(name, "false") for name in preallocation_variables())
        rows = "".join(f"\n  {describe_process(pid)} holds {_gib(size)}" for pid, size in holders)
        yield Finding(
            "gpu-memory-held",
            "warning",
            f"{message}." + (rows or " What holds the rest cannot be seen from here."),
            fix,
            command=command,
            explains=ON_PROGRAMS if gpu["free"] < _LEAST_TO_START else (),
        )


def _own_gpus(checkup: Checkup) -> list[dict[str, Any]]:
    """NVML lists all GPUs, in an order of its own, and CUDA only those that it shows."""
    everything = checkup.ask_child(f"{facts.NATIVE}:ask_memory").get("gpus", [])
    by_name = {name: gpu for gpu in everything for name in (gpu.get("uuid"), str(gpu["index"]))}
    uuids = [gpu["uuid"] for gpu in facts.driver_answers(checkup).get("gpus", ())]
    names = uuids if uuids and set(uuids) <= by_name.keys() else gpus.visible_entries()
    shown = everything if names is None else [by_name[name] for name in names if name in by_name]
    chosen = checkup.options.get("visible_devices") or range(len(shown))
    return [shown[index] for index in chosen if index < len(shown)]


def _gib(size: float) -> str:
    return f"{size / 2**30:.1f} GiB"

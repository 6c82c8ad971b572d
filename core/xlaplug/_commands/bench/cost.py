"""Counts the flops and the bytes of one run, and gives no count that is known to be wrong."""

import re
from contextlib import suppress
from typing import Any

from xlaplug._base import jaxlib_adapter as jaxlib
from xlaplug._commands.bench.loops import count_with_loops
from xlaplug._programs.request import Prepared
from xlaplug._runtime import Executable
from xlaplug.errors import Error

_CONTROL_FLOW = re.compile(r" (?:while|conditional)\(|stablehlo\.(?:while|case|if)\b")
_CALL = re.compile(r'custom_call_target="([^"]*)"|stablehlo\.custom_call @([\w$.]+)')
# These only say where an array lies.
_MARKERS = {"Sharding", "xla.sdy.FuncResultSharding", "annotate_device_placement"}


def count_work(
    executable: Executable, source: Prepared | None
) -> tuple[dict[str, Any] | None, list[str]]:
    """Return the work of all devices together, and sentences on what is not counted."""
    analysis = optimized = None
    with suppress(Error):
        analysis = executable.cost_analysis()
        optimized = executable.optimized_program()
    module, written = _as_hlo(source)
    text, devices = optimized or written, len(executable.devices)
    flops = accessed = None
    if not analysis:
        reason = "The plugin gives no cost analysis"
    elif not text:
        reason = "The plugin does not show whether the program has a loop"
    elif _CONTROL_FLOW.search(text):
        reason = "The cost analysis counts a loop's body once, and cannot know which branch runs"
    else:
        # A count is left out if it is zero, and it is negative if it is unknown.
        flops, accessed = (analysis.get(x, 0) * devices for x in ("flops", "bytes accessed"))
        flops, accessed = None if flops < 0 else flops, accessed if accessed > 0 else None
        if calls := _calls(text):
            flops = None
            reason = f"The cost analysis may leave out the work inside {', '.join(calls[:3])}"
        else:
            reason = "The cost analysis is incomplete" * (flops is None or accessed is None)

    origin = "plugin"
    if flops is None and source and written and not _calls(written):
        with suppress(Error):
            if (counted := count_with_loops(module)) is not None:
                flops, origin = counted * source.spread.replicas, "jaxlib"
    if flops is None and accessed is None:
        return None, [f"{reason}, so the flops and the bytes are not known."]
    effects = {
        "the flops are not known": flops is None,
        "jaxlib counted the flops of the source": origin == "jaxlib",
        "the bytes are not known": accessed is None,
        "the bytes may be too few": accessed is not None,
    }
    notes = [f"{reason}, so {', and '.join(filter(effects.get, effects))}."] if reason else []
    return {"flops": flops, "bytes_accessed": accessed, "source": origin}, notes


def flops_in_loops(source: Prepared) -> float | None:
    """Return one device's flops if the program has loops, and all of them have a fixed length."""
    module, written = _as_hlo(source)
    counted = count_with_loops(module) if " while(" in written and not _calls(written) else None
    return counted and counted / source.spread.partitions


def _as_hlo(source: Prepared | None) -> tuple[bytes, str]:
    """Return the proto and the text, which are empty if jaxlib cannot read the program."""
    with suppress(Error):
        if source:
            module = source.code if source.format == "hlo" else jaxlib.stablehlo_to_hlo(source.code)
            return module, jaxlib.print_hlo(module)
    return b"", ""


def _calls(text: str) -> list[str]:
    """Return the library functions and the kernels that a program calls."""
    return sorted({in_hlo or in_mlir for in_hlo, in_mlir in _CALL.findall(text)} - _MARKERS)

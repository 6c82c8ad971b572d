"""Implements `xlaplug compile`, which reports the memory and the work that a program needs."""

import os
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from xlaplug._base.files import check_not_an_input, checked_path, has_content
from xlaplug._base.isolation.child import Report
from xlaplug._base.upstream import Upstream
from xlaplug._discovery.request import command_line_layer
from xlaplug._discovery.selection import select
from xlaplug._options.assignments import parse_assignments
from xlaplug._options.values import parse
from xlaplug._programs.request import Request, prepare, read_request
from xlaplug._runtime import Client, CompiledProgram, Topology, startup
from xlaplug.errors import Error, ResourceExhaustedError

_TOO_LARGE_HINT = "Shard it over more devices, donate arguments, or choose a larger device."


def compile_file(
    report: Report,
    plugin: str | None,
    options: Sequence[str],
    program: str,
    topology: str | None,
    settings: Mapping[str, Any],
    output: str | None,
) -> None:
    request = read_request(Path(program), **settings)
    choice = select(plugin)
    report(plugin=choice.name, topology=topology)
    if output:
        check_not_an_input(output, "the program itself", [program])
        check_not_an_input(output, "a file of the plugin", choice.files)
        # A bare name such as h100 is a model of hardware, even if there is such a file.
        if topology and re.search("[./]", topology):
            check_not_an_input(
                output, "the topology's file", [topology, topology.rpartition(":")[0]]
            )
    target: Client | Topology
    if topology is None:
        target = startup.start(choice, command_line_layer(options))
        first = target.devices[0]
        kind, count = first.kind, len(target.devices)
        capacity = (first.memory_stats() or {}).get("bytes_limit")
    else:
        target = Topology(plugin, topology, parse_assignments(options))
        kind, count, capacity = target.device_kind, target.device_count, target.device_memory
    report(device_kind=kind, device_count=count, device_memory=capacity)

    start = time.monotonic()
    try:
        compiled = _compile(target, request, settings)
    except ResourceExhaustedError as error:
        report(fits=False)
        raise error._with_context("The program does not fit. ", hint=_TOO_LARGE_HINT) from None
    use = compiled.memory_use()
    fits = use.total <= capacity if use and capacity else None
    report(
        seconds=round(time.monotonic() - start, 3),
        replicas=compiled.replicas,
        partitions=compiled.partitions,
        memory=use and {**use._asdict(), "total": use.total},
        cost=_cost(compiled, request),
        fits=fits,
    )
    if output and fits is False and has_content(checked_path(output)):
        raise ResourceExhaustedError(
            f"The program does not fit, so {output} was left as it is.", hint=_TOO_LARGE_HINT
        )
    if output:
        compiled.save(output)
        report(file=os.path.abspath(checked_path(output)))
    if fits is False:
        raise ResourceExhaustedError("The program does not fit.", hint=_TOO_LARGE_HINT)


def _compile(
    target: Client | Topology, request: Request, settings: Mapping[str, Any]
) -> CompiledProgram:
    """Retry with a flag as a bool if the plugin asks for one. Only it knows the flags' types."""
    flags = dict(request.flags)
    while True:
        try:
            return target.compile(request.code, **{**settings, "flags": flags})
        except Error as error:
            match = Upstream.OPTION_NOT_A_BOOL.search(error._upstream)
            if not match or not isinstance(text := flags.get(match[1]), str):
                raise
            try:
                flags[match[1]] = bool(parse(text, bool))
            except ValueError:
                raise error from None


def _cost(compiled: CompiledProgram, request: Request) -> dict[str, Any] | None:
    if analysis := compiled.cost_analysis():
        return {
            "flops": analysis.get("flops"),
            "bytes_accessed": analysis.get("bytes accessed"),
            "optimal_seconds": analysis.get("optimal_seconds"),
            "source": "plugin",
        }
    with suppress(Error):
        flops = prepare(request).estimate_flops()
        return {"flops": flops, "bytes_accessed": None, "optimal_seconds": None, "source": "jaxlib"}
    return None

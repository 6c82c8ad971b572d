"""Implements `xlaplug compile`, which reports the memory and the work that a program needs."""

import os
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from xlaplug._base.files import check_not_an_input, checked_path, has_content
from xlaplug._base.isolation.child import Report
from xlaplug._commands.bench.cost import flops_in_loops
from xlaplug._compare.workload import Workload
from xlaplug._discovery.choice import Choice
from xlaplug._discovery.request import command_line_layer
from xlaplug._discovery.selection import select
from xlaplug._options.assignments import parse_assignments
from xlaplug._programs.calls import saved
from xlaplug._programs.calls.matching import listed
from xlaplug._programs.calls.saved import Interface
from xlaplug._programs.compile_options import read_flags
from xlaplug._programs.request import Request, prepare, read_request
from xlaplug._runtime import Client, CompiledProgram, Topology, startup
from xlaplug._runtime.typed_flags import with_typed_flags
from xlaplug.errors import Error, InvalidArgumentError, ResourceExhaustedError

_TOO_LARGE_HINT = "Shard it over more devices, donate arguments, or choose a larger device."
# Below this ratio the plugin's analysis is near enough, and it has the bytes and the time too.
_LOOPS_MATTER = 1.1


def compile_file(
    report: Report,
    plugin: str | None,
    options: Sequence[str],
    program: str,
    topology: str | None,
    settings: Mapping[str, Any],
    output: str | None,
    sizes: Mapping[str, int] | None = None,
) -> None:
    workload = Workload(Path(program), (), sizes or {})
    _check(workload, settings)
    choice = select(plugin)
    report(plugin=choice.name, topology=topology)
    if output:
        check_not_an_input(output, "the program itself", [workload.path])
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

    platform = _platform(target, choice) if workload.model else ""
    if workload.model and settings.get("donate"):
        workload.code_for(platform)
        settings = {**settings, "donate": _as_parameters(settings["donate"], workload.interface)}
    try:
        made = workload.compile(platform, partial(_compile, target, workload, settings))
    except ResourceExhaustedError as error:
        report(fits=False)
        raise error._with_context("The program does not fit. ", hint=_TOO_LARGE_HINT) from None
    compiled, request, seconds, splits = made
    use = compiled.memory_use()
    fits = use.total <= capacity if use and capacity else None
    report(
        seconds=round(seconds, 3),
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
        _WithInterface(compiled, workload.interface._replace(splits=splits)).save(output)
        report(file=os.path.abspath(checked_path(output)))
    if fits is False:
        raise ResourceExhaustedError("The program does not fit.", hint=_TOO_LARGE_HINT)


def _check(workload: Workload, settings: Mapping[str, Any]) -> None:
    """Report what needs no plugin before its slow start."""
    if workload.is_saved:
        raise InvalidArgumentError(
            f"{workload.path} is already compiled.",
            hint="Name the program that it was compiled from, or pass it to `xlaplug run`.",
        )
    if workload.model and (settings.get("replicas") or settings.get("partitions")):
        raise InvalidArgumentError(
            f"{workload.path} is an exported model, which states its own devices.",
            hint="Leave --replicas and --partitions out.",
        )
    last = max(settings.get("donate") or (), default=-1)
    if workload.model and last >= len(inputs := workload.model.inputs):
        raise InvalidArgumentError(
            f"--donate names input {last}, but the model has {len(inputs)}.",
            hint=f"Count them from 0: {listed(x.name for x in inputs)}.",
        )
    workload.check_model()
    read_flags(settings.get("flags") or {})


def _platform(target: Client | Topology, choice: Choice) -> str:
    """A topology does not name its platform, but the plugin for that hardware has the same name."""
    if isinstance(target, Client):
        return target.platform_name
    found = ((name, x.outcome) for name, group in choice.catalog.items() for x in group)
    return next((name for name, x in found if x is choice.hardware_plugin), choice.name)


def _as_parameters(donors: Sequence[int], interface: Interface) -> list[int]:
    """The user counts a model's inputs. Its parameters are its weights and the inputs it uses."""
    return [position for position, index in enumerate(interface.order or ()) if index in donors]


def _compile(
    target: Client | Topology, workload: Workload, settings: Mapping[str, Any], code: bytes
) -> tuple[CompiledProgram, Request, float, list[list[Any]] | None]:
    """Also return the request, the seconds, and how devices share a model's arrays."""
    splits = None
    if workload.model and workload.model.mesh_axes:
        # This import is late because it brings jaxlib, which a plain compile does not need.
        from xlaplug._compare import placing

        if (runnable := placing.of_program(code).runnable).partitions > 1:
            code, splits = runnable.code, placing.splits_to_save(runnable)
    request = read_request(code, **settings)
    start = time.monotonic()
    compiled: CompiledProgram = with_typed_flags(
        lambda flags: target.compile(code, **{**settings, "flags": flags}),
        {**workload.flags, **workload.plugin_flags, **request.flags},
    )
    return compiled, request, time.monotonic() - start, splits


class _WithInterface(CompiledProgram):
    """Saves the names of the inputs and results too, and a model's weights."""

    def __init__(self, compiled: CompiledProgram, interface: Interface) -> None:
        super().__init__(compiled._compiler, compiled._native, compiled._manifest)
        self._compiled, self._interface = compiled, interface

    def serialize(self) -> bytes:
        return saved.pack(self._compiled.serialize(), self._interface)


def _cost(compiled: CompiledProgram, request: Request) -> dict[str, Any] | None:
    # The plugin counts a loop's body once. The search spares other programs the import of jaxlib.
    with suppress(Error):
        if b"while" in request.code:
            flops = flops_in_loops(source := prepare(request))
            if flops and flops > _LOOPS_MATTER * source.estimate_flops():
                return _counted_by_jaxlib(flops)
    if analysis := compiled.cost_analysis():
        return {
            "flops": analysis.get("flops"),
            "bytes_accessed": analysis.get("bytes accessed"),
            "optimal_seconds": analysis.get("optimal_seconds"),
            "source": "plugin",
        }
    with suppress(Error):
        return _counted_by_jaxlib(prepare(request).estimate_flops())
    return None


def _counted_by_jaxlib(flops: float) -> dict[str, Any]:
    return {"flops": flops, "bytes_accessed": None, "optimal_seconds": None, "source": "jaxlib"}

"""Implements `xlaplug info`, which describes a plugin's library, options and devices."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from xlaplug._base.isolation.child import Report
from xlaplug._discovery.choice import Choice
from xlaplug._discovery.request import command_line_layer
from xlaplug._discovery.selection import select
from xlaplug._native import Device
from xlaplug._options.resolution import Setting, variable_name
from xlaplug._options.values import KIND_NAMES
from xlaplug._runtime import startup
from xlaplug.errors import Error, NotFoundError, UnimplementedError

_EXTENSION_NAMES = {
    0: "GpuCustomCall",
    1: "Profiler",
    2: "CustomPartitioner",
    3: "Stream",
    4: "Layouts",
    5: "FFI",
    6: "MemoryDescriptions",
    7: "Triton",
    8: "RawBuffer",
    9: "PhaseCompile",
    12: "CrossHostTransfers",
    13: "ExecutableMetadata",
    14: "Callback",
    15: "HostAllocator",
    16: "TpuTopology",
    17: "TpuExecutable",
    18: "Megascale",
    19: "Shardings",
    20: "AbiVersion",
    21: "Collectives",
    22: "MultiSlice",
    23: "HostMemoryAllocator",
    24: "XlaTransform",
}


def describe(report: Report, plugin: str | None, options: Sequence[str]) -> None:
    """Report after each step, so that a plugin without its hardware is still partly described."""
    choice = select(plugin)
    report(name=choice.name, origin=str(choice.origin))
    call = command_line_layer(options)
    try:
        report(library=str(choice.library))
    except NotFoundError:
        # The class declares the options, so they are known without the library. A bad value must
        # not hide that the library is missing.
        with suppress(Error):
            report(options=_describe_options(choice, choice.configure(call)))
        raise
    settings = startup.prepare(choice, call)
    report(options=_describe_options(choice, settings))

    library = startup.load(choice, settings)
    report(api_version="{}.{}".format(*library.api_version))
    library.initialize()
    report(
        attributes=library.attributes(),
        extensions=[
            {"id": number, "name": _EXTENSION_NAMES.get(number), "size": size}
            for number, size in sorted(library.extensions())
        ],
    )

    client = startup.connect_probe(choice, library, settings)
    report(
        platform_name=_optional(client, "platform_name"),
        platform_version=_optional(client, "platform_version"),
        devices=[_describe_device(device) for device in client.devices],
    )


def _describe_options(choice: Choice, settings: Mapping[str, Setting]) -> list[dict[str, Any]]:
    schema = choice.resolver.schema
    rows = []
    for name in dict.fromkeys([*schema, *settings]):
        option, setting = schema.get(name), settings.get(name)
        declared = option._variables if option else []
        rows.append(
            {
                "name": name,
                "type": KIND_NAMES[option.type if option else type(settings[name].value)],
                "value": setting and setting.value,
                "source": setting and str(setting.source),
                "help": option.help if option else "",
                "minimum": option and option.minimum,
                "maximum": option and option.maximum,
                "choices": list(option.choices) if option else [],
                "variables": [variable_name(choice.name, name), *declared],
            }
        )
    return rows


def _describe_device(device: Device) -> dict[str, Any]:
    fields = ("id", "kind", "process_index", "local_hardware_id", "attributes")
    default = _optional(device, "default_memory")
    return {
        **{name: _optional(device, name) for name in fields},
        "memories": [
            {
                "id": _optional(memory, "id"),
                "kind": _optional(memory, "kind"),
                "default": memory == default,
            }
            for memory in _optional(device, "memories") or ()
        ],
    }


def _optional(owner: object, name: str) -> Any:
    """Return an attribute, or None if the plugin does not implement it."""
    try:
        return getattr(owner, name)
    except UnimplementedError:
        return None

from contextlib import suppress

import numpy as np

from xlaplug.conformance import abi
from xlaplug.conformance.bench import Bench, X
from xlaplug.conformance.raw import Unsupported, make, refused
from xlaplug.conformance.registry import Needs, rule


@rule(1, "A struct from a newer caller, with a zeroed tail, is accepted.", Needs.INITIALIZED)
def longer(b: Bench) -> None:
    b.api("Plugin_Attributes")


@rule(
    2,
    "A struct of exactly the header's size is accepted, and nothing beyond it is written.",
    Needs.INITIALIZED,
)
def exact(b: Bench) -> None:
    b.api.call("Plugin_Attributes", make("Plugin_Attributes", abi.stated_size("Plugin_Attributes")))


@rule(3, "A struct that is too short for its fields is refused.", Needs.INITIALIZED)
def short(b: Bench) -> None:
    with refused("PJRT_Plugin_Attributes with a struct_size of 8"):
        b.api.call("Plugin_Attributes", make("Plugin_Attributes", 8))


@rule(4, "An extension of an unknown type on the arguments is ignored.", Needs.INITIALIZED)
def unknown_extension(b: Bench) -> None:
    b.api("Plugin_Attributes", extension_start=np.array([24, 9999, 0], np.uintp))


@rule(5, "The functions of clients, devices and buffers accept the header's sizes.")
def exact_everywhere(b: Bench) -> None:
    for name, fields in _queries(b):
        with suppress(Unsupported):
            b.api.call(name, make(name, abi.stated_size(name), **fields))


@rule(6, "The functions of clients, devices and buffers refuse a struct that is too short.")
def short_everywhere(b: Bench) -> None:
    for name, fields in _queries(b):
        with suppress(Unsupported), refused(f"PJRT_{name} with a struct_size of 8"):
            b.api.call(name, make(name, 8, **fields))


def _queries(b: Bench) -> list[tuple[str, dict[str, int]]]:
    """Those whose structs have never grown."""
    device = b.devices[0]
    subjects = [
        ("Client", "PlatformName PlatformVersion ProcessIndex Devices", {"client": b.client}),
        (
            "Device",
            "GetDescription IsAddressable LocalHardwareId DefaultMemory",
            {"device": device},
        ),
        ("DeviceDescription", "Id ProcessIndex Kind", {"description": b.describe(device)}),
        ("Buffer", "ElementType Dimensions IsDeleted Device IsOnCpu", {"buffer": b.put(X)}),
    ]
    return [(f"{kind}_{x}", fields) for kind, names, fields in subjects for x in names.split()]

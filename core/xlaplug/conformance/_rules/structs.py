"""Argument structs from callers that were built with another header."""

from contextlib import suppress

import numpy as np

from xlaplug.conformance import _abi
from xlaplug.conformance._expect import Unsupported, expect_error
from xlaplug.conformance._harness import Harness, X
from xlaplug.conformance._registry import Needs, rule


@rule(1, "A struct from a newer caller, with a zeroed tail, is accepted.", Needs.INITIALIZED)
def longer(h: Harness) -> None:
    h.api("Plugin_Attributes")


@rule(2, "A struct of the header's exact size is accepted, and not overrun.", Needs.INITIALIZED)
def exact(h: Harness) -> None:
    h.api("Plugin_Attributes", struct_size=_abi.struct_size("Plugin_Attributes"))


@rule(3, "A struct that is too short for its fields is refused.", Needs.INITIALIZED)
def short(h: Harness) -> None:
    with expect_error("PJRT_Plugin_Attributes with a struct_size of 8"):
        h.api("Plugin_Attributes", struct_size=8)


@rule(4, "An extension of an unknown type on the arguments is ignored.", Needs.INITIALIZED)
def unknown_extension(h: Harness) -> None:
    h.api("Plugin_Attributes", extension_start=np.array([24, 9999, 0], np.uintp))


@rule(5, "The functions of clients, devices and buffers accept the header's sizes.")
def exact_everywhere(h: Harness) -> None:
    for name, handle in _queries(h):
        with suppress(Unsupported):
            h.api(name, handle, struct_size=_abi.struct_size(name))


@rule(6, "The functions of clients, devices and buffers refuse a struct that is too short.")
def short_everywhere(h: Harness) -> None:
    for name, handle in _queries(h):
        with suppress(Unsupported), expect_error(f"PJRT_{name} with a struct_size of 8"):
            h.api(name, handle, struct_size=8)


def _queries(h: Harness) -> list[tuple[str, int]]:
    """Return functions whose structs have never grown, each with a handle to call it on."""
    subjects = [
        ("Client", "PlatformName PlatformVersion ProcessIndex Devices", h.client),
        ("Device", "GetDescription IsAddressable LocalHardwareId DefaultMemory", h.devices[0]),
        ("DeviceDescription", "Id ProcessIndex Kind", h.description_of(h.devices[0])),
        ("Buffer", "ElementType Dimensions IsDeleted Device IsOnCpu", h.put(X)),
    ]
    return [(f"{kind}_{x}", handle) for kind, names, handle in subjects for x in names.split()]

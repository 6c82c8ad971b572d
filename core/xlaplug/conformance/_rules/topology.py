"""Descriptions of hardware, with a client and without one."""

from contextlib import suppress

from xlaplug.conformance._expect import Unsupported, expect, expect_equal
from xlaplug.conformance._harness import Harness
from xlaplug.conformance._raw import NamedValues
from xlaplug.conformance._registry import Needs, rule


def _ids(h: Harness, topology: int) -> list[int]:
    described = h.api.handles("TopologyDescription_GetDeviceDescriptions", topology)
    return [h.api("DeviceDescription_Id", x).id for x in described]


def _summary(h: Harness, topology: int) -> tuple[str, list[int]]:
    return h.api.text("TopologyDescription_PlatformName", topology), _ids(h, topology)


@rule(1, "A client's topology has its platform and its devices.")
def matches_client(h: Harness) -> None:
    name = h.api.text("TopologyDescription_PlatformName", h.topology)
    expect_equal(name, h.api.text("Client_PlatformName", h.client), "The platform")
    h.api.text("TopologyDescription_PlatformVersion", h.topology)
    ids = set(_ids(h, h.topology))
    expect(ids >= set(map(h.id_of, h.devices)), f"The topology's devices are {sorted(ids)}.")


@rule(2, "A topology's attributes have distinct names and known types.")
def attributes(h: Harness) -> None:
    h.api.attributes("TopologyDescription_Attributes", h.topology)


@rule(3, "A topology serializes to the same bytes each time, though perhaps in another order.")
def serializes(h: Harness) -> None:
    forms = {h.api.serialized("TopologyDescription_Serialize", h.topology) for _ in range(8)}
    expect(all(forms), "A serialized topology is empty.")
    if len(forms) == 1:
        return
    # Protobuf writes the entries of a map in any order.
    contents = {bytes(sorted(form)) for form in forms}
    expect(len(contents) == 1, "Two serializations differ in more than their order.")
    with suppress(Unsupported):
        for form in forms:
            fields = {"serialized_topology": form, "serialized_topology_size": len(form)}
            args = h.api("TopologyDescription_Deserialize", **fields)
            read = h.own("TopologyDescription", args.topology)
            expect_equal(_summary(h, read), _summary(h, h.topology), "The deserialized topology")


@rule(4, "A topology can be created without a client, and has devices.", Needs.INITIALIZED)
def without_hardware(h: Harness) -> None:
    if not (probe := h.choice.hardware_plugin.probe_topology):
        raise Unsupported("The plugin's class has no probe_topology.")
    name, values = probe[0].encode(), NamedValues(probe[1])
    fields = {"topology_name": name, "topology_name_size": len(name)}
    fields |= {"create_options": values.array, "num_options": values.count}
    topology = h.own("TopologyDescription", h.api("TopologyDescription_Create", **fields).topology)
    devices = h.api.handles("TopologyDescription_GetDeviceDescriptions", topology)
    expect(devices, "The topology has no devices.")


@rule(5, "Destroying a null topology does nothing.", Needs.INITIALIZED)
def destroy_null(h: Harness) -> None:
    h.api("TopologyDescription_Destroy", 0)

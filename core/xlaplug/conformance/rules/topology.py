from contextlib import suppress
from typing import Any

from xlaplug.conformance.harness import Harness
from xlaplug.conformance.raw import NamedValues, Unsupported, expect, expect_equal
from xlaplug.conformance.registry import Needs, rule


def _own(h: Harness) -> int:
    topology = int(h.api("Client_TopologyDescription", h.client).topology)
    expect(topology, "The client's topology is null.")
    return topology


def _create(h: Harness, name: str, options: Any) -> int:
    values, text = NamedValues(options), name.encode()
    fields = {"topology_name": text, "topology_name_size": len(text)}
    fields |= {"create_options": values.array, "num_options": values.count}
    return h.own("TopologyDescription", h.api("TopologyDescription_Create", **fields).topology)


def _ids(h: Harness, topology: int) -> list[int]:
    described = h.api.handles("TopologyDescription_GetDeviceDescriptions", topology)
    return [h.api("DeviceDescription_Id", x).id for x in described]


def _summary(h: Harness, topology: int) -> tuple[str, list[int]]:
    return h.api.text("TopologyDescription_PlatformName", topology), _ids(h, topology)


@rule(1, "A client's topology has its platform and its devices.")
def matches_client(h: Harness) -> None:
    name = h.api.text("TopologyDescription_PlatformName", _own(h))
    expect_equal(name, h.api.text("Client_PlatformName", h.client), "The platform")
    h.api.text("TopologyDescription_PlatformVersion", _own(h))
    ids = set(_ids(h, _own(h)))
    expect(ids >= set(map(h.id_of, h.devices)), f"Its devices are {sorted(ids)}.")


@rule(2, "A topology's attributes have distinct names and known types.")
def attributes(h: Harness) -> None:
    h.api.attributes("TopologyDescription_Attributes", _own(h))


@rule(3, "A topology serializes to the same bytes each time, though perhaps in another order.")
def serializes(h: Harness) -> None:
    forms = {h.api.serialized("TopologyDescription_Serialize", _own(h)) for _ in range(8)}
    expect(all(forms), "They are empty.")
    if len(forms) == 1:
        return
    # Protobuf writes the entries of a map in any order.
    expect(len({bytes(sorted(form)) for form in forms}) == 1, "They differ in more than order.")
    with suppress(Unsupported):
        for form in forms:
            fields = {"serialized_topology": form, "serialized_topology_size": len(form)}
            answer = h.api("TopologyDescription_Deserialize", **fields)
            read = h.own("TopologyDescription", answer.topology)
            expect_equal(_summary(h, read), _summary(h, _own(h)), "What was read back")


@rule(4, "A topology is made without a client, and has devices.", Needs.INITIALIZED)
def without_hardware(h: Harness) -> None:
    if not (probe := h.choice.driver.probe_topology):
        raise Unsupported("The plugin's class has no probe_topology.")
    devices = h.api.handles("TopologyDescription_GetDeviceDescriptions", _create(h, *probe))
    expect(devices, "The topology has no devices.")


@rule(5, "Destroying a null topology does nothing.", Needs.INITIALIZED)
def destroy_null(h: Harness) -> None:
    h.api("TopologyDescription_Destroy", 0)

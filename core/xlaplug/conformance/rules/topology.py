from typing import Any

from xlaplug.conformance.bench import Bench
from xlaplug.conformance.raw import NamedValues, Unsupported, expect, expect_equal, read_values
from xlaplug.conformance.registry import Needs, rule


def _own(b: Bench) -> int:
    topology = int(b.api("Client_TopologyDescription", client=b.client).topology)
    expect(topology, "The client's topology is null.")
    return topology


def _create(b: Bench, name: str, options: Any) -> int:
    values, text = NamedValues(options), name.encode()
    fields = {"name": text, "name_size": len(text), "options": values.array, "count": values.count}
    return b.own("TopologyDescription", b.api("TopologyDescription_Create", **fields).topology)


@rule(1, "A client's topology has its platform and its devices.")
def matches_client(b: Bench) -> None:
    name = b.api.text("TopologyDescription_PlatformName", topology=_own(b))
    expect_equal(name, b.api.text("Client_PlatformName", client=b.client), "The platform")
    b.api.text("TopologyDescription_PlatformVersion", topology=_own(b))
    described = b.api.handles("TopologyDescription_GetDeviceDescriptions", topology=_own(b))
    ids = {b.api("DeviceDescription_Id", description=x).id for x in described}
    expect(ids >= set(map(b.id_of, b.devices)), f"Its devices are {sorted(ids)}.")


@rule(2, "A topology's attributes have distinct names and known types.")
def attributes(b: Bench) -> None:
    read_values(b.api("TopologyDescription_Attributes", topology=_own(b)))


@rule(3, "A topology serializes to the same bytes each time.")
def serializes(b: Bench) -> None:
    first, second = (
        b.api.serialized("TopologyDescription_Serialize", topology=_own(b)) for _ in "12"
    )
    expect(first and first == second, "They are empty, or differ.")


@rule(4, "A topology is made without a client, and has devices.", Needs.INITIALIZED)
def without_hardware(b: Bench) -> None:
    if not (probe := b.choice.driver.probe_topology):
        raise Unsupported("The plugin's class has no probe_topology.")
    topology = _create(b, *probe)
    expect(
        b.api.handles("TopologyDescription_GetDeviceDescriptions", topology=topology),
        "It has none.",
    )


@rule(5, "Destroying a null topology does nothing.", Needs.INITIALIZED)
def destroy_null(b: Bench) -> None:
    b.api("TopologyDescription_Destroy", topology=0)

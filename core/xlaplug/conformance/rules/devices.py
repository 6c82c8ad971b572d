import re

import numpy as np

from xlaplug.conformance.bench import Bench, X
from xlaplug.conformance.raw import expect, expect_equal, read_values, refused, words
from xlaplug.conformance.registry import rule


def _all(b: Bench) -> list[int]:
    return b.api.handles("Client_Devices", client=b.client)


def _texts(b: Bench, name: str) -> list[str]:
    texts = [b.api.text(f"DeviceDescription_{name}", description=b.describe(x)) for x in _all(b)]
    for text in texts:
        expect(text.strip() and not re.search("[\0\ufffd]", text), f"One is {text!r}.")
    return texts


@rule(1, "The addressable devices are among all the devices, each once.")
def addressable_are_listed(b: Bench) -> None:
    expect(set(b.devices) <= set(_all(b)), "One is missing from PJRT_Client_Devices.")
    expect(all(len(set(x)) == len(x) for x in (b.devices, _all(b))), "One is listed twice.")


@rule(2, "The lists of devices stay valid and unchanged.")
def lists_last(b: Bench) -> None:
    first = b.api("Client_AddressableDevices", client=b.client)
    before = words(first.items, first.count)
    _all(b)
    expect(before == b.devices == words(first.items, first.count), "The list changed.")


@rule(3, "Devices have distinct ids that are not negative.")
def ids_differ(b: Bench) -> None:
    ids = list(map(b.id_of, _all(b)))
    expect(len(set(ids)) == len(ids) and min(ids) >= 0, f"The ids are {ids}.")


@rule(4, "A device says that it is addressable exactly when the client lists it so.")
def addressability(b: Bench) -> None:
    for device in _all(b):
        answer = b.api("Device_IsAddressable", device=device).answer
        expect_equal(answer, device in b.devices, f"The answer of device {b.id_of(device)}")


@rule(5, "An addressable device has the client's process index.")
def process_index(b: Bench) -> None:
    own = b.api("Client_ProcessIndex", client=b.client).index
    for device in b.devices:
        answer = b.api("DeviceDescription_ProcessIndex", description=b.describe(device), index=-1)
        expect_equal(answer.index, own, f"The index of device {b.id_of(device)}")


@rule(6, "Looking a device up by its id gives that device.")
def lookup(b: Bench) -> None:
    for device in _all(b):
        found = b.api("Client_LookupDevice", client=b.client, id=b.id_of(device)).device
        expect(found == device, f"The id {b.id_of(device)} gives another.")


@rule(7, "Looking up an id that no device has is an error.")
def lookup_unknown(b: Bench) -> None:
    for name in ("Client_LookupDevice", "Client_LookupAddressableDevice"):
        for number in (-7, 2**30):
            with refused(f"PJRT_{name} of {number}"):
                b.api(name, client=b.client, id=number)


@rule(8, "A local hardware id is -1, or finds its own device.")
def hardware_ids(b: Bench) -> None:
    for device in b.devices:
        if (number := b.api("Device_LocalHardwareId", device=device).id) != -1:
            found = b.api("Client_LookupAddressableDevice", client=b.client, id=number).device
            expect(found == device, f"The hardware id {number} gives another device.")


@rule(9, "A device's kind is text, not empty.")
def kind(b: Bench) -> None:
    _texts(b, "Kind")


@rule(10, "A device describes itself for users, and for logs in a way that no other does.")
def strings(b: Bench) -> None:
    _texts(b, "ToString")
    texts = _texts(b, "DebugString")
    expect(len(set(texts)) == len(texts), f"The debug strings are {texts}.")


@rule(11, "A device's attributes have distinct names and known types.")
def attributes(b: Bench) -> None:
    for device in _all(b):
        read_values(b.api("DeviceDescription_Attributes", description=b.describe(device)))


@rule(12, "Memory in use is not negative, and at most the peak and the limit.")
def statistics(b: Bench) -> None:
    b.ready(b.put(X))
    stats = b.api("Device_MemoryStats", device=b.devices[0])
    bounds = [stats.peak] * stats.has_peak + [stats.limit] * stats.has_limit
    expect(0 <= stats.in_use <= min(bounds, default=2**62), f"It is {stats.in_use} of {bounds}.")


@rule(13, "The default assignment holds distinct devices, and fits the room that it is given.")
def default_assignment(b: Bench) -> None:
    ids, places = set(map(b.id_of, _all(b))), np.full(len(b.devices) + 1, -1, np.intc)
    fields = {"client": b.client, "replicas": len(b.devices), "partitions": 1, "assignment": places}
    with refused("An assignment without room"):
        b.api("Client_DefaultDeviceAssignment", size=0, **fields)
    b.api("Client_DefaultDeviceAssignment", size=len(b.devices), **fields)
    *given, beyond = places.tolist()
    expect(len(ids.intersection(given)) == len(given) and beyond == -1, f"It is {places}.")

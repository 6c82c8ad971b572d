"""A client's devices and their descriptions."""

from functools import partial

import numpy as np

from xlaplug.conformance._expect import expect, expect_equal, expect_error, expect_text
from xlaplug.conformance._harness import Harness, X
from xlaplug.conformance._raw import array_at
from xlaplug.conformance._registry import rule


def _all_devices(h: Harness) -> list[int]:
    return h.api.handles("Client_Devices", h.client)


def _texts(h: Harness, name: str) -> list[str]:
    texts = [h.api.text(f"DeviceDescription_{name}", h.description_of(x)) for x in _all_devices(h)]
    for text in texts:
        expect_text(text, f"A device's {name}")
    return texts


@rule(1, "The addressable devices are among all the devices, each once.")
def addressable_are_listed(h: Harness) -> None:
    addressable, listed = h.devices, _all_devices(h)
    expect(set(addressable) <= set(listed), "PJRT_Client_Devices lacks an addressable device.")
    expect(all(len(set(x)) == len(x) for x in (addressable, listed)), "A device is listed twice.")


@rule(2, "The lists of devices stay valid and unchanged.")
def lists_stay_valid(h: Harness) -> None:
    first = h.api("Client_AddressableDevices", h.client)
    place = first.addressable_devices, first.num_addressable_devices
    before = array_at(*place)
    _all_devices(h)
    expect(before == h.devices == array_at(*place), "The list changed.")


@rule(3, "Devices have distinct ids that are not negative.")
def ids_differ(h: Harness) -> None:
    ids = list(map(h.id_of, _all_devices(h)))
    expect(len(set(ids)) == len(ids) and min(ids) >= 0, f"The ids are {ids}.")


@rule(4, "A device is addressable if and only if the client lists it as addressable.")
def addressability(h: Harness) -> None:
    for device in _all_devices(h):
        found = h.api("Device_IsAddressable", device).is_addressable
        expect_equal(found, device in h.devices, f"is_addressable of device {h.id_of(device)}")


@rule(5, "An addressable device has the client's process index.")
def process_index(h: Harness) -> None:
    own = h.api("Client_ProcessIndex", h.client).process_index
    for device in h.devices:
        args = h.api("DeviceDescription_ProcessIndex", h.description_of(device), process_index=-1)
        expect_equal(args.process_index, own, f"The index of device {h.id_of(device)}")


@rule(6, "Looking a device up by its id gives that device.")
def lookup(h: Harness) -> None:
    for device in _all_devices(h):
        found = h.api("Client_LookupDevice", h.client, id=h.id_of(device)).device
        expect(found == device, f"The id {h.id_of(device)} gives another device.")


@rule(7, "Looking up an id that no device has is an error.")
def lookup_unknown(h: Harness) -> None:
    for name, field in (("LookupDevice", "id"), ("LookupAddressableDevice", "local_hardware_id")):
        for number in (-7, 2**30):
            with expect_error(f"PJRT_Client_{name} of {number}"):
                h.api(f"Client_{name}", h.client, **{field: number})


@rule(8, "A local hardware id is -1, or looking it up gives its device.")
def hardware_ids(h: Harness) -> None:
    for device in h.devices:
        if (number := h.api("Device_LocalHardwareId", device).local_hardware_id) != -1:
            args = h.api("Client_LookupAddressableDevice", h.client, local_hardware_id=number)
            expect(args.addressable_device == device, f"The id {number} gives another device.")


@rule(9, "A device's kind is non-empty text.")
def kind(h: Harness) -> None:
    _texts(h, "Kind")


@rule(10, "A device has a description for users, and a unique debug string.")
def strings(h: Harness) -> None:
    _texts(h, "ToString")
    texts = _texts(h, "DebugString")
    expect(len(set(texts)) == len(texts), f"The debug strings are {texts}.")


@rule(11, "A device's attributes have distinct names and known types.")
def attributes(h: Harness) -> None:
    for device in _all_devices(h):
        h.api.attributes("DeviceDescription_Attributes", h.description_of(device))


@rule(12, "Memory in use is not negative, and at most the peak and the limit.")
def statistics(h: Harness) -> None:
    h.ready(h.put(X))
    stats = h.api("Device_MemoryStats", h.devices[0])
    used, names = stats.bytes_in_use, ("peak_bytes_in_use", "bytes_limit")
    bounds = [getattr(stats, name) for name in names if getattr(stats, f"{name}_is_set")]
    expect(0 <= used <= min(bounds, default=2**62), f"{used} bytes are in use, of {bounds}.")


@rule(13, "The default assignment has distinct devices, and never overruns the caller's array.")
def default_assignment(h: Harness) -> None:
    ids, assigned = set(map(h.id_of, _all_devices(h))), np.full(len(h.devices) + 1, -1, np.intc)
    fields = {"num_replicas": len(h.devices), "num_partitions": 1, "default_assignment": assigned}
    assign = partial(h.api, "Client_DefaultDeviceAssignment", h.client, **fields)
    with expect_error("An array of size 0 for the assignment"):
        assign(default_assignment_size=0)
    assign(default_assignment_size=len(h.devices))
    *given, beyond = assigned.tolist()
    expect(len(ids.intersection(given)) == len(given) and beyond == -1, f"The ids are {assigned}.")

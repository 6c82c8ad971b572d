from xlaplug.conformance.harness import Harness, X, for_each_supported
from xlaplug.conformance.raw import Unsupported, expect, expect_text
from xlaplug.conformance.registry import rule


def _of(h: Harness, device: int) -> list[int]:
    return h.api.handles("Device_AddressableMemories", device)


def _all(h: Harness) -> list[int]:
    memories = h.api.handles("Client_AddressableMemories", h.client)
    if not memories:
        raise Unsupported("The client has no memory spaces.")
    return memories


@rule(1, "A device's default memory is among its memories.")
def default_is_own(h: Harness) -> None:
    for device in h.devices:
        default = h.api("Device_DefaultMemory", device).memory
        expect(default in _of(h, device), f"That of device {h.id_of(device)} is not.")


@rule(2, "The client lists the memories of all its devices.")
def client_lists_all(h: Harness) -> None:
    for device in h.devices:
        expect(set(_of(h, device)) <= set(_all(h)), f"One of device {h.id_of(device)} is missing.")


@rule(3, "A memory lists exactly the devices that list it.")
def devices_agree(h: Harness) -> None:
    for memory in _all(h):
        listed = set(h.api.handles("Memory_AddressableByDevices", memory)) & set(h.devices)
        expect(listed == {x for x in h.devices if memory in _of(h, x)}, "The two lists differ.")


@rule(4, "Memories of one kind have distinct ids.")
def ids_differ(h: Harness) -> None:
    pairs = [(h.api.text("Memory_Kind", x), h.api("Memory_Id", x).id) for x in _all(h)]
    expect(len(set(pairs)) == len(pairs), f"They are {pairs}.")


@rule(5, "A kind's name and its id determine each other.")
def kinds_agree(h: Harness) -> None:
    pairs = {(h.api.text("Memory_Kind", x), h.api("Memory_Kind_Id", x).kind_id) for x in _all(h)}
    names, ids = map(set, zip(*pairs, strict=True))
    expect(len(pairs) == len(names) == len(ids), f"They are {sorted(pairs)}.")


@rule(6, "A memory's kind and descriptions are text, not empty.")
def strings(h: Harness) -> None:
    for memory in _all(h):
        for name in ("Kind", "ToString", "DebugString"):
            expect_text(h.api.text(f"Memory_{name}", memory), f"A memory's {name}")


@rule(7, "A buffer that is put on a device is in its default memory.")
def buffer_is_in_default(h: Harness) -> None:
    for device in h.devices:
        memory = h.api("Buffer_Memory", h.put(X, device=device)).memory
        expect(memory == h.api("Device_DefaultMemory", device).memory, "It is in another.")


@rule(8, "A buffer that is put in a memory is in that memory, with its value.")
def put_in_memory(h: Harness) -> None:
    def check(memory: int) -> None:
        buffer = h.put(X, memory=memory)
        expect(h.api("Buffer_Memory", buffer).memory == memory, "It is in another.")
        h.expect_value(buffer, X, "The array")

    for_each_supported(_all(h), check)


@rule(9, "A copy to another memory is in that memory, with the value.")
def copy_to_memory(h: Harness) -> None:
    def check(memory: int) -> None:
        copy = h.own("Buffer", h.api("Buffer_CopyToMemory", source, dst_memory=memory).dst_buffer)
        expect(h.api("Buffer_Memory", copy).memory == memory, "It is in another.")
        h.expect_value(copy, X, "The copy")

    source = h.put(X)
    home = h.api("Buffer_Memory", source).memory
    if not (others := [memory for memory in _all(h) if memory != home]):
        raise Unsupported("The client has one memory.")
    for_each_supported(others, check)

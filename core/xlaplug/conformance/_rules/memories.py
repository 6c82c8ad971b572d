"""The memories of devices."""

from contextlib import suppress

from xlaplug.conformance._expect import PluginError, Unsupported, expect, expect_text
from xlaplug.conformance._harness import Harness, X, for_each_supported
from xlaplug.conformance._registry import rule


def _memories(h: Harness, device: int) -> list[int]:
    return h.api.handles("Device_AddressableMemories", device)


def _all_memories(h: Harness) -> list[int]:
    memories = h.api.handles("Client_AddressableMemories", h.client)
    if not memories:
        raise Unsupported("The client has no memory spaces.")
    return memories


def _expect_in(h: Harness, buffer: int, memory: int) -> None:
    expect(h.api("Buffer_Memory", buffer).memory == memory, "The buffer is in another memory.")


@rule(1, "A device's default memory is among its memories.")
def default_is_own(h: Harness) -> None:
    for device in h.devices:
        default = h.api("Device_DefaultMemory", device).memory
        expect(default in _memories(h, device), f"Device {h.id_of(device)} lacks its default.")


@rule(2, "The client lists the memories of all its devices.")
def client_lists_all(h: Harness) -> None:
    for device in h.devices:
        missing = set(_memories(h, device)) - set(_all_memories(h))
        expect(not missing, f"A memory of device {h.id_of(device)} is missing.")


@rule(3, "A memory lists exactly the devices that list it.")
def devices_agree(h: Harness) -> None:
    for memory in _all_memories(h):
        listed = set(h.api.handles("Memory_AddressableByDevices", memory)) & set(h.devices)
        expect(listed == {x for x in h.devices if memory in _memories(h, x)}, "The lists differ.")


@rule(4, "Memories of one kind have distinct ids.")
def ids_differ(h: Harness) -> None:
    pairs = [(h.api.text("Memory_Kind", x), h.api("Memory_Id", x).id) for x in _all_memories(h)]
    expect(len(set(pairs)) == len(pairs), f"The kinds and ids are {pairs}.")


@rule(5, "A kind's name and its id determine each other.")
def kinds_agree(h: Harness) -> None:
    pairs = {
        (h.api.text("Memory_Kind", x), h.api("Memory_Kind_Id", x).kind_id) for x in _all_memories(h)
    }
    names, ids = map(set, zip(*pairs, strict=True))
    expect(len(pairs) == len(names) == len(ids), f"The kinds and ids are {sorted(pairs)}.")


@rule(6, "A memory's kind and descriptions are non-empty text.")
def strings(h: Harness) -> None:
    for memory in _all_memories(h):
        for name in ("Kind", "ToString", "DebugString"):
            expect_text(h.api.text(f"Memory_{name}", memory), f"A memory's {name}")


@rule(7, "A buffer that is put on a device is in its default memory.")
def buffer_is_in_default(h: Harness) -> None:
    for device in h.devices:
        _expect_in(h, h.put(X, device=device), h.api("Device_DefaultMemory", device).memory)


@rule(8, "A buffer that is put in a memory is in that memory, and has the right value.")
def put_in_memory(h: Harness) -> None:
    def check(memory: int) -> None:
        buffer = h.put(X, memory=memory)
        _expect_in(h, buffer, memory)
        h.expect_value(buffer, X, "The array")

    for_each_supported(_all_memories(h), check)


@rule(9, "A copy to another memory is in that memory, and has the right value.")
def copy_to_memory(h: Harness) -> None:
    def check(memory: int) -> None:
        copy = h.own("Buffer", h.api("Buffer_CopyToMemory", source, dst_memory=memory).dst_buffer)
        _expect_in(h, copy, memory)
        h.expect_value(copy, X, "The copy")

    source = h.put(X)
    home = h.api("Buffer_Memory", source).memory
    if not (others := [memory for memory in _all_memories(h) if memory != home]):
        # JAX also copies within a memory. The header lets a plugin refuse that, but the answer
        # still shows whether the function is there.
        with suppress(PluginError):
            h.own("Buffer", h.api("Buffer_CopyToMemory", source, dst_memory=home).dst_buffer)
        h.api.implemented["Buffer_CopyToMemory"] = True
        raise Unsupported("The client has only one memory.")
    for_each_supported(others, check)

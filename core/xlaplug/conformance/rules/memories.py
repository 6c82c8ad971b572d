import re

from xlaplug.conformance.bench import Bench, X
from xlaplug.conformance.raw import Unsupported, expect
from xlaplug.conformance.registry import rule


def _of(b: Bench, device: int) -> list[int]:
    return b.api.handles("Device_AddressableMemories", device=device)


def _all(b: Bench) -> list[int]:
    memories = b.api.handles("Client_AddressableMemories", client=b.client)
    if not memories:
        raise Unsupported("The client has no memory spaces.")
    return memories


@rule(1, "A device's default memory is among its memories.")
def default_is_own(b: Bench) -> None:
    for device in b.devices:
        default = b.api("Device_DefaultMemory", device=device).memory
        expect(default in _of(b, device), f"That of device {b.id_of(device)} is not.")


@rule(2, "The client lists the memories of all its devices.")
def client_lists_all(b: Bench) -> None:
    for device in b.devices:
        expect(set(_of(b, device)) <= set(_all(b)), f"One of device {b.id_of(device)} is missing.")


@rule(3, "A memory lists exactly the devices that list it.")
def devices_agree(b: Bench) -> None:
    for memory in _all(b):
        listed = set(b.api.handles("Memory_AddressableByDevices", memory=memory)) & set(b.devices)
        expect(listed == {x for x in b.devices if memory in _of(b, x)}, "The two lists differ.")


@rule(4, "Memories of one kind have distinct ids.")
def ids_differ(b: Bench) -> None:
    pairs = [
        (b.api.text("Memory_Kind", memory=x), b.api("Memory_Id", memory=x).id) for x in _all(b)
    ]
    expect(len(set(pairs)) == len(pairs), f"They are {pairs}.")


@rule(5, "A kind's name and its id determine each other.")
def kinds_agree(b: Bench) -> None:
    pairs = {
        (b.api.text("Memory_Kind", memory=x), b.api("Memory_Kind_Id", memory=x).id) for x in _all(b)
    }
    names, ids = map(set, zip(*pairs, strict=True))
    expect(len(pairs) == len(names) == len(ids), f"They are {sorted(pairs)}.")


@rule(6, "A memory's kind and descriptions are text, not empty.")
def strings(b: Bench) -> None:
    for memory in _all(b):
        for name in ("Kind", "ToString", "DebugString"):
            text = b.api.text(f"Memory_{name}", memory=memory)
            expect(text.strip() and not re.search("[\0\ufffd]", text), f"Its {name} is {text!r}.")


@rule(7, "A buffer that is put on a device is in its default memory.")
def buffer_is_in_default(b: Bench) -> None:
    for device in b.devices:
        memory = b.api("Buffer_Memory", buffer=b.put(X, device=device)).memory
        expect(memory == b.api("Device_DefaultMemory", device=device).memory, "It is in another.")


@rule(8, "A buffer that is put in a memory is in that memory, with its value.")
def put_in_memory(b: Bench) -> None:
    def check(memory: int) -> None:
        buffer = b.put(X, memory=memory)
        expect(b.api("Buffer_Memory", buffer=buffer).memory == memory, "It is in another.")
        b.expect_value(buffer, X, "The array")

    b.for_each_supported(_all(b), check)


@rule(9, "A copy to another memory is in that memory, with the value.")
def copy_to_memory(b: Bench) -> None:
    def check(memory: int) -> None:
        copy = b.own("Buffer", b.api("Buffer_CopyToMemory", buffer=source, memory=memory).copy)
        expect(b.api("Buffer_Memory", buffer=copy).memory == memory, "It is in another.")
        b.expect_value(copy, X, "The copy")

    source = b.put(X)
    home = b.api("Buffer_Memory", buffer=source).memory
    if not (others := [memory for memory in _all(b) if memory != home]):
        raise Unsupported("The client has one memory.")
    b.for_each_supported(others, check)

import re
from contextlib import suppress

from xlaplug.conformance.bench import Bench, X
from xlaplug.conformance.raw import Unsupported, expect, expect_equal
from xlaplug.conformance.registry import Needs, rule


@rule(1, "A client is created with the options of the plugin's class, and has a device.")
def is_created(b: Bench) -> None:
    expect(b.devices, "It has none.")


@rule(2, "The platform's name is a word, and stays the same.")
def platform_name(b: Bench) -> None:
    name = b.api.text("Client_PlatformName", client=b.client)
    expect(re.fullmatch(r"[\w.+-]+", name, re.ASCII), f"It is {name!r}.")
    expect_equal(b.api.text("Client_PlatformName", client=b.client), name, "A second answer")


@rule(3, "The platform's version is text.")
def platform_version(b: Bench) -> None:
    version = b.api.text("Client_PlatformVersion", client=b.client)
    expect(not re.search("[\0\ufffd]", version), f"It is {version!r}.")


@rule(4, "A client that is alone has the process index 0.")
def process_index(b: Bench) -> None:
    expect_equal(b.api("Client_ProcessIndex", client=b.client, index=-1).index, 0, "The index")


@rule(5, "Destroying a null client does nothing.", Needs.INITIALIZED)
def destroy_null(b: Bench) -> None:
    b.api("Client_Destroy", client=0)


@rule(6, "A second client comes and goes without harm to the first.")
def independent(b: Bench) -> None:
    buffer = b.put(X)
    b.destroy(b.second_client())
    b.expect_value(buffer, X, "The first client's array")


@rule(7, "A client that has been used can be destroyed.")
def used(b: Bench) -> None:
    first, b.client = b.client, b.second_client()
    try:
        b.expect_value(b.put(X), X, "The second client's array")
        with suppress(Unsupported):
            b.ready(b.run(b.compile(), b.put(X))[0])
    finally:
        b.client = first

"""Creating, describing and destroying a client."""

import re
from contextlib import suppress

from xlaplug.conformance._expect import Unsupported, expect, expect_equal
from xlaplug.conformance._harness import Harness, X
from xlaplug.conformance._registry import Needs, rule


@rule(1, "A client is created with the options of the plugin's class, and has a device.")
def is_created(h: Harness) -> None:
    expect(h.devices, "The client has no device.")


@rule(2, "The platform's name is one word, and does not change.")
def platform_name(h: Harness) -> None:
    name = h.api.text("Client_PlatformName", h.client)
    expect(re.fullmatch(r"[\w.+-]+", name, re.ASCII), f"The name is {name!r}.")
    expect_equal(h.api.text("Client_PlatformName", h.client), name, "A second answer")


@rule(3, "The platform's version is text.")
def platform_version(h: Harness) -> None:
    version = h.api.text("Client_PlatformVersion", h.client)
    expect(not re.search("[\0\ufffd]", version), f"The version is {version!r}.")


@rule(4, "A single-process client has the process index 0.")
def process_index(h: Harness) -> None:
    index = h.api("Client_ProcessIndex", h.client, process_index=-1).process_index
    expect_equal(index, 0, "The process index")


@rule(5, "Destroying a null client does nothing.", Needs.INITIALIZED)
def destroy_null(h: Harness) -> None:
    h.api("Client_Destroy", 0)


@rule(6, "Creating and destroying a second client does not affect the first.")
def independent(h: Harness) -> None:
    buffer = h.put(X)
    h.destroy(h.second_client())
    h.expect_value(buffer, X, "The first client's array")


@rule(7, "A client that has been used can be destroyed.")
def destroy_used(h: Harness) -> None:
    first, h.client = h.client, h.second_client()
    try:
        h.expect_value(h.put(X), X, "The second client's array")
        with suppress(Unsupported):
            h.ready(h.run(h.compile(), h.put(X)))
    finally:
        h.client = first

"""The errors that functions return."""

from contextlib import suppress

from xlaplug.conformance._expect import PluginError, Unsupported, expect, expect_equal, expect_text
from xlaplug.conformance._harness import Harness, X
from xlaplug.conformance._raw import bytes_at
from xlaplug.conformance._registry import Needs, rule


def _provoke(h: Harness, number: int = 0) -> int:
    """Return an error from the first wrong call that gives one. `number` varies its message."""
    error = h.api.error_of("Plugin_Attributes", struct_size=number)
    if not error and h.client:
        error = h.api.error_of("Client_LookupDevice", h.client, id=-1 - number)
    if not (error := error or h.api.error_of("TopologyDescription_Create", struct_size=number)):
        raise Unsupported("The plugin accepted every wrong call, so there is no error to examine.")
    return error


@rule(1, "An error's code is a valid status other than OK.", Needs.INITIALIZED)
def code_is_a_status(h: Harness) -> None:
    code, _ = h.api.consume(_provoke(h))
    expect(1 <= code <= 16, f"The code is {code}.")


@rule(2, "An error's message is non-empty text without a terminator.", Needs.INITIALIZED)
def message_is_text(h: Harness) -> None:
    _, text = h.api.consume(_provoke(h))
    expect_text(text, "The message")


@rule(3, "A message stays valid for as long as its error exists.", Needs.INITIALIZED)
def message_stays_valid(h: Harness) -> None:
    error = h.own("Error", _provoke(h))
    args = h.api("Error_Message", error)
    before = bytes_at(args.message, args.message_size)
    for number in range(1, 16):
        h.api.consume(_provoke(h, number))
    after = bytes_at(args.message, args.message_size)
    expect_equal(after, before, "The message, after further errors,")


@rule(4, "An error can be read any number of times.", Needs.INITIALIZED)
def reading_repeats(h: Harness) -> None:
    error = _provoke(h)
    first = h.api("Error_GetCode", error).code, h.api.text("Error_Message", error)
    expect_equal(h.api.consume(error), first, "The second reading")


@rule(5, "Destroying a null error does nothing.", Needs.INITIALIZED)
def destroy_null(h: Harness) -> None:
    h.api("Error_Destroy", 0)


@rule(6, "A failed call leaves the client usable.")
def client_stays_usable(h: Harness) -> None:
    with suppress(PluginError, Unsupported):
        h.api("Client_LookupDevice", h.client, id=-7)
    h.expect_value(h.put(X), X, "An array after an error")

from contextlib import suppress

from xlaplug.conformance.harness import Harness, X
from xlaplug.conformance.raw import (
    PluginError,
    Unsupported,
    bytes_at,
    expect,
    expect_equal,
    expect_text,
    make_struct,
)
from xlaplug.conformance.registry import Needs, rule


def _provoke(h: Harness, number: int = 0) -> int:
    error = h.api.send("Plugin_Attributes", make_struct("Plugin_Attributes", number))
    if not error and h.client:
        args = make_struct("Client_LookupDevice", client=h.client, id=-1 - number)
        error = h.api.send("Client_LookupDevice", args)
    if not error:
        args = make_struct("TopologyDescription_Create", number)
        error = h.api.send("TopologyDescription_Create", args)
    if not error:
        raise Unsupported("Nothing was refused, so there is no error to examine.")
    return error


@rule(1, "An error's code is one of the sixteen that are not OK.", Needs.INITIALIZED)
def code_is_a_status(h: Harness) -> None:
    code, _ = h.api.consume(_provoke(h))
    expect(1 <= code <= 16, f"The code is {code}.")


@rule(
    2,
    "An error's message is text, not empty, and its size leaves out any terminator.",
    Needs.INITIALIZED,
)
def message_is_text(h: Harness) -> None:
    _, text = h.api.consume(_provoke(h))
    expect_text(text, "The message")


@rule(3, "A message lives as long as its error, whatever errors follow.", Needs.INITIALIZED)
def message_lives(h: Harness) -> None:
    error = h.own("Error", _provoke(h))
    answer = h.api("Error_Message", error)
    before = bytes_at(answer.message, answer.message_size)
    for number in range(1, 16):
        h.api.consume(_provoke(h, number))
    expect_equal(bytes_at(answer.message, answer.message_size), before, "The message, later,")


@rule(4, "An error can be read any number of times.", Needs.INITIALIZED)
def reading_repeats(h: Harness) -> None:
    error = _provoke(h)
    first = h.api("Error_GetCode", error).code, h.api.text("Error_Message", error)
    expect_equal(h.api.consume(error), first, "The second reading")


@rule(5, "Destroying a null error does nothing.", Needs.INITIALIZED)
def destroy_null(h: Harness) -> None:
    h.api("Error_Destroy", 0)


@rule(6, "A failed call leaves the client usable.")
def does_not_linger(h: Harness) -> None:
    with suppress(PluginError, Unsupported):
        h.api("Client_LookupDevice", h.client, id=-7)
    h.expect_value(h.put(X), X, "An array after an error")

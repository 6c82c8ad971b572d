import re
from contextlib import suppress

from xlaplug.conformance.bench import Bench, X
from xlaplug.conformance.raw import Refusal, Unsupported, bytes_at, expect, expect_equal, make
from xlaplug.conformance.registry import Needs, rule


def _provoke(b: Bench, number: int = 0) -> int:
    error = b.api.send("Plugin_Attributes", make("Plugin_Attributes", number))
    if not error and b.client:
        error = b.api.send(
            "Client_LookupDevice", make("Client_LookupDevice", client=b.client, id=-1 - number)
        )
    if not error:
        error = b.api.send("TopologyDescription_Create", make("TopologyDescription_Create", number))
    if not error:
        raise Unsupported("Nothing was refused, so there is no error to examine.")
    return error


@rule(1, "An error's code is one of the sixteen that are not OK.", Needs.INITIALIZED)
def code_is_a_status(b: Bench) -> None:
    code, _ = b.api.consume(_provoke(b))
    expect(1 <= code <= 16, f"The code is {code}.")


@rule(
    2,
    "An error's message is text, not empty, and its size leaves out any terminator.",
    Needs.INITIALIZED,
)
def message_is_text(b: Bench) -> None:
    _, text = b.api.consume(_provoke(b))
    expect(text.strip() and not re.search("[\0\ufffd]", text), f"The message is {text!r}.")


@rule(3, "A message lives as long as its error, whatever errors follow.", Needs.INITIALIZED)
def message_lives(b: Bench) -> None:
    error = b.own("Error", _provoke(b))
    answer = b.api("Error_Message", error=error)
    before = bytes_at(answer.text, answer.text_size)
    for number in range(1, 16):
        b.api.consume(_provoke(b, number))
    expect_equal(bytes_at(answer.text, answer.text_size), before, "The message, later,")


@rule(4, "An error can be read any number of times.", Needs.INITIALIZED)
def reading_repeats(b: Bench) -> None:
    error = _provoke(b)
    first = b.api("Error_GetCode", error=error).code, b.api.text("Error_Message", error=error)
    expect_equal(b.api.consume(error), first, "The second reading")


@rule(5, "Destroying a null error does nothing.", Needs.INITIALIZED)
def destroy_null(b: Bench) -> None:
    b.api("Error_Destroy", error=0)


@rule(6, "A failed call leaves the client usable.")
def does_not_linger(b: Bench) -> None:
    with suppress(Refusal, Unsupported):
        b.api("Client_LookupDevice", client=b.client, id=-7)
    b.expect_value(b.put(X), X, "An array after an error")

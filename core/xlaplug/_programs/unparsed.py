"""Checks text that jaxlib cannot parse. A plugin that is newer than jaxlib may still compile it."""

import re

from xlaplug._programs import nesting, refusals
from xlaplug.errors import InvalidArgumentError

_TO_NORMALIZE = re.compile(
    rf'"(?P<function>func\.func)"|\bsym_name\s*+=\s*+(?P<name>{nesting.STRING})'
    rf"|(?P<string>{nesting.STRING})|{nesting.COMMENT}"
)
_ATTRIBUTE = re.compile(
    r'"?mhlo\.(?:num_(?P<kind>replicas|partitions)"?\s*+=\s*+(?P<count>\d{1,9})\b'
    r'|layout_mode"?\s*+=\s*+"(?P<layout>[^"\\]*+)"'
    r'|(?P<unread>num_replicas|num_partitions|layout_mode)(?="?\s*+=))'
    rf"|(?P<shardy>\bsdy\.)|{nesting.STRING}"
)
_HOST_TRANSFER = re.compile(
    r'"?(?:stable|m)hlo\.(?P<feed>infeed|outfeed)"?\s*+\(|(?P<host>is_host_transfer\s*+=\s*+true)'
    rf"|{nesting.STRING}"
)


def missing_body() -> InvalidArgumentError:
    return InvalidArgumentError("The program declares main without a body.", hint="Give it one.")


def normalize(code: bytes) -> str:
    """Drop the comments, and name a function in generic form as the usual form does."""

    def replacement(match: re.Match[str]) -> str:
        if match["name"]:
            return f"@{match['name']}"
        return match["function"] or match["string"] or ""

    return _TO_NORMALIZE.sub(replacement, code.decode(errors="replace"))


def check(text: str) -> None:
    """Refuse recursion, deep calls and a main without a body, which crash the compiler.

    Refuse feeds and host transfers too, which would hang.
    """
    nesting.check_calls(nesting.check_text(text.encode()))
    for function in text.split("func.func")[1:]:
        is_main = re.match(r'[^@]*+@"?main(?![\w$.])', function)
        if is_main and re.search("private|nested", function) and "return" not in function:
            raise missing_body()
    for match in _HOST_TRANSFER.finditer(text):
        if match.lastgroup:
            raise refusals.host_transfer(match["feed"] or "send or recv")


def attributes(text: str, reason: str) -> tuple[dict[str, int], list[str], bool]:
    """Return the device counts, the layouts, and whether the program uses Shardy."""
    found = [match for match in _ATTRIBUTE.finditer(text) if match.lastgroup]
    if unread := next((match["unread"] for match in found if match["unread"]), None):
        raise InvalidArgumentError(
            f"The value of mhlo.{unread} is unknown, because jaxlib cannot parse the program: "
            f"{reason}",
            hint="Correct the program, upgrade jaxlib, or write that value as a plain literal.",
        )
    counts = {match["kind"]: int(match["count"]) for match in found if match["kind"]}
    layouts = [match["layout"] for match in found if match["layout"]]
    return counts, layouts, any(match["shardy"] for match in found)

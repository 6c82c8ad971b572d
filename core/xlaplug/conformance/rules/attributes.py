from typing import Any

from xlaplug.conformance.harness import Harness
from xlaplug.conformance.raw import Unsupported, expect, expect_equal, read_values
from xlaplug.conformance.registry import Needs, rule


def _attribute(h: Harness, name: str) -> Any:
    found = read_values(h.api("Plugin_Attributes"))
    if name not in found:
        raise Unsupported(f"The plugin has no attribute {name}.")
    return found[name]


@rule(1, "The plugin's attributes have distinct names and known types.", Needs.INITIALIZED)
def well_formed(h: Harness) -> None:
    read_values(h.api("Plugin_Attributes"))


@rule(2, "They stay valid and unchanged for the life of the process.", Needs.INITIALIZED)
def last(h: Harness) -> None:
    first = h.api("Plugin_Attributes")
    before = read_values(first)
    expect_equal(read_values(h.api("Plugin_Attributes")), before, "A second answer")
    expect_equal(read_values(first), before, "The first answer, later,")


@rule(
    3,
    "The StableHLO versions are three numbers each, and the minimum is not the newer.",
    Needs.INITIALIZED,
)
def stablehlo_versions(h: Harness) -> None:
    oldest, newest = (_attribute(h, f"stablehlo_{x}_version") for x in ("minimum", "current"))
    for version in (oldest, newest):
        expect(isinstance(version, list) and len(version) == 3, f"One is {version!r}.")
    expect(oldest <= newest, f"The minimum is {oldest} and the current one {newest}.")

"""The attributes of the plugin."""

from typing import Any

from xlaplug.conformance._expect import Unsupported, expect, expect_equal
from xlaplug.conformance._harness import Harness
from xlaplug.conformance._raw import read_values
from xlaplug.conformance._registry import Needs, rule


def _stablehlo_version(h: Harness, which: str) -> Any:
    name = f"stablehlo_{which}_version"
    if (version := h.api.attributes("Plugin_Attributes").get(name)) is None:
        raise Unsupported(f"The plugin has no attribute {name}.")
    expect(isinstance(version, list) and len(version) == 3, f"{name} is {version!r}.")
    return version


@rule(1, "The plugin's attributes have distinct names and known types.", Needs.INITIALIZED)
def well_formed(h: Harness) -> None:
    h.api.attributes("Plugin_Attributes")


@rule(2, "The attributes stay valid and unchanged until the process ends.", Needs.INITIALIZED)
def stay_valid(h: Harness) -> None:
    first = h.api("Plugin_Attributes")
    before = read_values(first.attributes, first.num_attributes)
    expect_equal(h.api.attributes("Plugin_Attributes"), before, "A second answer")
    later = read_values(first.attributes, first.num_attributes)
    expect_equal(later, before, "The first answer, when it is read again,")


@rule(3, "The StableHLO versions have three numbers, and minimum <= current.", Needs.INITIALIZED)
def stablehlo_versions(h: Harness) -> None:
    oldest, newest = _stablehlo_version(h, "minimum"), _stablehlo_version(h, "current")
    expect(oldest <= newest, f"The minimum version is {oldest}, but the current one is {newest}.")

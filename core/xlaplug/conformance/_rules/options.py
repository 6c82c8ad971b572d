"""The create options of a client."""

from contextlib import suppress
from typing import Any

from xlaplug.conformance._expect import PluginError, Unsupported, expect_equal
from xlaplug.conformance._harness import Harness
from xlaplug.conformance._registry import Needs, rule


def _try_options(h: Harness, options: dict[str, Any]) -> None:
    """The plugin may accept or refuse the options, but it must not crash."""
    if h.client:
        h.destroy(h.second_client())  # Skip if any second client would be refused.
    with suppress(PluginError):
        h.own("Client", h.create_client({**h.options, **options}))


@rule(1, "An unknown option is ignored or refused, without a crash.", Needs.INITIALIZED)
def unknown(h: Harness) -> None:
    _try_options(h, {"xlaplug_unknown": 1, "xlaplug_unknown_text": "", "xlaplug_unknown_list": []})


@rule(2, "An option of the wrong type is ignored or refused, without a crash.", Needs.INITIALIZED)
def wrong_type(h: Harness) -> None:
    if not (schema := h.choice.resolver.schema):
        raise Unsupported("The plugin's class declares no options.")
    for name, option in schema.items():
        _try_options(h, {name: 1.5 if option.type is str else "text"})


@rule(3, "The same options give the same devices, even if the caller reused their memory.")
def repeatable(h: Harness) -> None:
    devices = h.api.handles("Client_AddressableDevices", h.second_client())
    expect_equal(list(map(h.id_of, devices)), list(map(h.id_of, h.devices)), "The list of ids")

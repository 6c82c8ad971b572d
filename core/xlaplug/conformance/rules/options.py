from contextlib import suppress
from typing import Any

from xlaplug.conformance.bench import Bench
from xlaplug.conformance.raw import Refusal, Unsupported, expect_equal
from xlaplug.conformance.registry import Needs, rule


def _try(b: Bench, options: dict[str, Any]) -> None:
    """Either answer will do, as long as there is one."""
    if b.client:
        b.destroy(b.second_client())  # Otherwise the refusal might be of any second client.
    with suppress(Refusal):
        b.own("Client", b.create_client({**b.options, **options}))


@rule(1, "An unknown option is ignored or refused, without a crash.", Needs.INITIALIZED)
def unknown(b: Bench) -> None:
    _try(b, {"xlaplug_unknown": 1, "xlaplug_unknown_text": "", "xlaplug_unknown_list": []})


@rule(2, "An option of the wrong type is ignored or refused, without a crash.", Needs.INITIALIZED)
def wrong_type(b: Bench) -> None:
    if not (schema := b.choice.resolver.schema):
        raise Unsupported("The plugin's class declares no options.")
    for name, option in schema.items():
        _try(b, {name: 1.5 if option.type is str else "text"})


@rule(3, "The same options give the same devices, though the caller has overwritten the last ones.")
def repeatable(b: Bench) -> None:
    devices = b.api.handles("Client_AddressableDevices", client=b.second_client())
    expect_equal(list(map(b.id_of, devices)), list(map(b.id_of, b.devices)), "The list of ids")

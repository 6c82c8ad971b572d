"""A store's error passes through the plugin as text, and must come out with its fields."""

import pytest

import xlaplug
from xlaplug import errors
from xlaplug._runtime.store_bridge import StoreBridge


class FullStore:
    def put(self, *arguments):
        raise errors.ResourceExhaustedError("The store is full.", hint="Empty it.", variable="ROOM")

    get = try_get = put


def test_the_error_keeps_its_fields(fake):
    with pytest.raises(errors.ResourceExhaustedError) as raised:
        xlaplug.create_client(fake, {"num_nodes": 1}, store=FullStore())
    assert "plugin fake. The store is full.\n" in raised.value.summary
    assert (raised.value.hint.splitlines()[0], raised.value.variable) == ("Empty it.", "ROOM")


def create_with_failure(plugin_message):
    """Acts like a plugin that uses the store, and then fails with a status of its own."""
    bridge = StoreBridge(FullStore(), "acme")

    def create():
        message = plugin_message.format(bridge.put(b"key", b"value")[1].decode())
        raise errors.InternalError(message)._quoting(message)

    bridge.create(create)


def test_the_error_is_recognized_when_the_plugin_changes_its_status():
    with pytest.raises(errors.ResourceExhaustedError) as raised:
        create_with_failure("Getting local topologies failed: {}")
    assert raised.value.summary == "The store is full."


def test_an_unrelated_error_of_the_plugin_is_kept():
    with pytest.raises(errors.InternalError, match=r"No chip\.\n.*The store is full") as raised:
        create_with_failure("No chip.")
    assert raised.value.hint == "Empty it."

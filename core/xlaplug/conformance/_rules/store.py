"""The key-value callbacks. The nodes of a job are clients in one process, one on each thread.

Two clients get a shared store and the options `node_id` and `num_nodes`, as JAX gives them in a
job, so the plugin must allow several clients. If the plugin's class declares its options without
those two, there is one client with only the store.
"""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from xlaplug._options.values import Value
from xlaplug.conformance._expect import PluginError, Unsupported, expect, expect_equal
from xlaplug.conformance._harness import Harness, poll_until
from xlaplug.conformance._registry import rule
from xlaplug.conformance._store import FAILURE, Store

_UNUSED = "The plugin does not call the key-value callbacks."


def _node_options(h: Harness) -> list[Mapping[str, Value]]:
    """JAX describes a job with these two options. A plugin that lacks them gets only a store."""
    schema = h.choice.resolver.schema
    if schema and not {"node_id", "num_nodes"} <= schema.keys():
        return [h.options]
    return [{**h.options, "node_id": node, "num_nodes": 2} for node in range(2)]


@contextmanager
def _job(h: Harness, store: Store) -> Iterator[Sequence[int | PluginError]]:
    """Yield each node's client or error. A plugin may make the nodes wait for each other."""
    h.destroy(h.second_client())  # Skip if any second client would be refused.
    h.keep_alive(store)
    options = _node_options(h)
    fields = [store.fields(node) for node in range(len(options))]

    def create(node: int) -> int | PluginError:
        try:
            return h.create_client(options[node], **fields[node])
        except Exception as error:
            store.fail()  # Otherwise the other node would wait for this one.
            if isinstance(error, PluginError):
                return error
            raise

    def destroy(client: int | PluginError) -> None:
        if isinstance(client, int):
            with suppress(Unsupported):
                h.api("Client_Destroy", client)

    with ThreadPoolExecutor(len(options)) as pool:
        nodes = list(pool.map(create, range(len(options))))
        try:
            callers = {node for node, _ in store.calls}
            for node, client in enumerate(nodes):
                if isinstance(client, PluginError) and node not in callers:
                    raise Unsupported(f"The plugin refuses to be node {node} of a job. {client}")
            if not callers:
                raise Unsupported(_UNUSED)
            yield nodes
        finally:
            list(pool.map(destroy, nodes))


def _clients(nodes: Sequence[int | PluginError]) -> list[int]:
    # When one node fails, the store makes the other fail too. The first error is the cause.
    for error in sorted(
        (x for x in nodes if not isinstance(x, int)), key=lambda x: FAILURE in str(x)
    ):
        raise error
    return [x for x in nodes if isinstance(x, int)]


@rule(1, "Each call of the store has a key, its own user_arg and a callback_error.")
def arguments(h: Harness) -> None:
    store = Store()
    with _job(h, store):
        expect(not store.faults, " ".join(dict.fromkeys(store.faults)))


@rule(2, "Two nodes that share a store see the same devices, and each addresses only its own.")
def nodes_agree(h: Harness) -> None:
    if len(_node_options(h)) < 2:
        raise Unsupported("The plugin's class has no options node_id and num_nodes.")
    with _job(h, Store()) as nodes:
        seen: list[list[int]] = []
        own: list[int] = []
        for node, client in enumerate(_clients(nodes)):
            index = h.api("Client_ProcessIndex", client, process_index=-1).process_index
            expect_equal(index, node, f"The process index of node {node}")
            seen.append(sorted(map(h.id_of, h.api.handles("Client_Devices", client))))
            own += map(h.id_of, h.api.handles("Client_AddressableDevices", client))
        expect_equal(seen[1], seen[0], "The list of ids that node 1 sees")
        expect_equal(sorted(own), seen[0], "The list of ids that the two nodes address")
        expect(len(set(own)) == len(own), f"The two nodes address the ids {own}.")


@rule(3, "Each value from the store is freed once, with the deleter that came with it.")
def values_are_freed(h: Harness) -> None:
    store = Store()
    with _job(h, store) as nodes:
        _clients(nodes)
    if not store.deletions:
        raise Unsupported("The plugin reads no value from the store.")
    poll_until(lambda: all(store.deletions.values()))
    counts = list(store.deletions.values())
    expect_equal(counts, [1] * len(counts), "The list of how often each value was freed")


@rule(4, "If the store fails, creating a client is an error.")
def failure(h: Harness) -> None:
    store = Store(failing=True)
    with _job(h, store) as nodes:
        # A plugin may do without a value that it only tried to get.
        needing = {node for node, name in store.calls if name != "try_get"}
        if not needing:
            raise Unsupported("The plugin neither puts a value nor waits for one.")
        for node in needing:
            expect(isinstance(nodes[node], PluginError), f"Node {node} ignored the store's error.")


@rule(5, "Each call of the store sets its struct_size.")
def sizes(h: Harness) -> None:
    store = Store()
    with _job(h, store):
        found = [f"A {name} has a struct_size of {x}." for name, x in store.wrong_sizes.items()]
        expect(not found, " ".join(found))

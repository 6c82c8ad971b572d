import asyncio
import json
import os
import resource
import signal
import socket
import sys
from contextlib import suppress
from typing import Any

from xlaplug import errors
from xlaplug._distributed.coordinator import jaxlib_service
from xlaplug._distributed.coordinator.server.listener import Listener
from xlaplug._distributed.coordinator.server.rank_table import RankTable
from xlaplug._distributed.coordinator.tls import MutualTls
from xlaplug._native import Relay


def main(descriptor: int) -> None:
    config = json.loads(input())
    # A scheduler sends its preemption signal to every process, and the ranks still need this one.
    if config["preemption_sync"]:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    asyncio.run(_serve(socket.socket(fileno=descriptor), **config))


async def _serve(server_socket: socket.socket, tls: dict[str, Any] | None, **config: Any) -> None:
    listener = Listener(server_socket, MutualTls(**tls) if tls else None, **config)
    table, loop = listener.table, asyncio.get_running_loop()

    def on_input_closed() -> None:
        loop.remove_reader(sys.stdin)
        if 0 not in table.ranks:
            hint = "See its output for the cause."
            table.fail(errors.RankFailedError("Rank 0 failed while it started.", 0, hint=hint))

    loop.add_reader(sys.stdin, on_input_closed)
    hosting = loop.create_task(_host_service(table, listener.tls))
    await table.all_left.wait()
    hosting.cancel()
    # Every rank has left, so the service needs no orderly shutdown.
    os._exit(0)


async def _host_service(table: RankTable, tls: MutualTls | None) -> None:
    # The slow import overlaps with the wait for the ranks.
    loading = asyncio.create_task(asyncio.to_thread(jaxlib_service.load))
    await table.all_joined.wait()
    kept_alive: list[object] = []
    try:
        await loading
        relay = Relay()
        with jaxlib_service.private_socket_path() as path:
            kept_alive.append(jaxlib_service.start_service(path, len(table.ranks), tls))
            for rank in table.ranks.values():
                assert rank.data
                kept_alive.append(inner := socket.socket(socket.AF_UNIX))
                inner.connect(path)
                relay.join(inner.fileno(), rank.data.fileno())
    except Exception as failure:
        error = failure if isinstance(failure, errors.Error) else errors.Error(str(failure))
        table.fail(
            errors.UnavailableError(
                f"The coordination service did not start on rank 0's host: {error.summary}",
                hint=error.hint or "Check jaxlib there, and that TMPDIR is writable.",
                requirement=error.requirement,
            )
        )
    table.announce_complete()
    await asyncio.Future()

import asyncio
import json
import os
import resource
import signal
import socket
import sys
import threading
from contextlib import suppress
from typing import Any

from xlaplug import errors
from xlaplug._native import Relay
from xlaplug.coordinator import jaxlib_service
from xlaplug.coordinator.server.door import Door
from xlaplug.coordinator.server.roll import Roll
from xlaplug.coordinator.tls import MutualTls


def main(listener: int) -> None:
    terms = json.loads(input())
    tls = terms.pop("tls")
    # A scheduler's notice of preemption goes to every process, and the ranks still need this one.
    if terms["preemption_sync"]:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    threading.Thread(target=_preload, daemon=True).start()
    asyncio.run(_serve(socket.socket(fileno=listener), MutualTls(**tls) if tls else None, terms))


def _preload() -> None:
    with suppress(errors.Error):
        jaxlib_service.load()


async def _serve(listener: socket.socket, tls: MutualTls | None, terms: dict[str, Any]) -> None:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    max_strangers = min(limit - 4 * terms["size"] - 32, terms["size"] + 1024)
    roll = Door(listener, tls=tls, max_strangers=max_strangers, **terms).roll
    loop = asyncio.get_running_loop()

    def on_lifeline_closed() -> None:
        loop.remove_reader(sys.stdin)
        if 0 not in roll.seats:
            roll.fail(
                errors.RankFailedError("Rank 0 failed as it started.", 0, hint="See its output.")
            )

    loop.add_reader(sys.stdin, on_lifeline_closed)
    hosting = loop.create_task(_host_service(roll, tls))
    await roll.all_gone.wait()
    hosting.cancel()
    # Every rank has gone, so there is nothing for the service's shutdown to wait for.
    os._exit(0)


async def _host_service(roll: Roll, tls: MutualTls | None) -> None:
    await roll.all_present.wait()
    kept: list[object] = []
    try:
        await asyncio.to_thread(jaxlib_service.load)
        relay = Relay()
        with jaxlib_service.private_socket_path() as path:
            kept.append(jaxlib_service.start_service(path, len(roll.seats), tls))
            for seat in roll.seats.values():
                assert seat.data
                kept.append(inner := socket.socket(socket.AF_UNIX))
                inner.connect(path)
                relay.join(inner.fileno(), seat.data.fileno())
    except Exception as failure:
        roll.fail(
            errors.UnavailableError(
                f"The coordination service did not start on rank 0's host: {failure}",
                hint="Check jaxlib there, and that TMPDIR is writable.",
            )
        )
    roll.announce_complete()
    await asyncio.Future()

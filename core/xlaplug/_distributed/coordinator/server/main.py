import os
import pickle
import resource
import signal
import socket
import sys
from contextlib import suppress

from xlaplug import errors
from xlaplug._distributed.coordinator import jaxlib_service
from xlaplug._distributed.coordinator.config import JoinConfig
from xlaplug._distributed.coordinator.server.listener import Listener
from xlaplug._distributed.coordinator.server.rank_table import RankTable
from xlaplug._native import Relay

_kept_alive: list[object] = []


def main(descriptor: int) -> None:
    config = pickle.load(sys.stdin.buffer)
    # A scheduler sends its preemption signal to every process, and the ranks still need this one.
    if config.preemption_sync:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    # The slow import comes first, so that no rank that has joined waits for an answer meanwhile.
    jaxlib_service.load()
    listener = Listener(socket.socket(fileno=descriptor), config)
    while listener.table.is_intact() and not listener.table.has_all_joined():
        listener.poll()
    if listener.table.has_all_joined():
        _start_service(listener.table, config)
    while not listener.table.has_all_left():
        listener.poll()
    # Every rank has left, so the service needs no orderly shutdown.
    os._exit(0)


def _start_service(table: RankTable, config: JoinConfig) -> None:
    try:
        relay = Relay()
        with jaxlib_service.private_socket_path() as path:
            _kept_alive.append(jaxlib_service.start_service(path, config.world.size, config.tls))
            for rank in table.ranks.values():
                assert rank.data
                _kept_alive.append(inner := socket.socket(socket.AF_UNIX))
                inner.connect(path)
                relay.join(inner.fileno(), rank.data.fileno())
                rank.control.send("complete")
    except Exception as failure:
        summary = f"The coordination service did not start on rank 0's host: {failure}"
        hint = "Check jaxlib there, and that TMPDIR is writable."
        table.fail(errors.UnavailableError(summary, hint=hint))

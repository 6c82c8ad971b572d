"""Serves a mock HTTP service on loopback, and keeps proxies out of the way."""

import os
import threading
from contextlib import contextmanager
from http.server import HTTPServer


@contextmanager
def serving(handler):
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        server.address = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


def unset_proxies():
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]

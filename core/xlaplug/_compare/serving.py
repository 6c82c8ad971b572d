"""The child process in which a plugin compiles and runs what a comparison sends it."""

import os
import pickle
import signal
import warnings
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from pkgutil import resolve_name
from typing import Any

import numpy as np

from xlaplug._base.isolation.libc import die_with_parent
from xlaplug._discovery.choice import Choice
from xlaplug._discovery.request import command_line_layer
from xlaplug._discovery.selection import select
from xlaplug._runtime import Client, Executable, startup
from xlaplug._runtime.typed_flags import with_typed_flags
from xlaplug.errors import Error, InternalError


def serve(descriptor: int, server_class: str) -> None:
    # Python's own handler would wait for a native call that may never return.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    die_with_parent()
    os.set_inheritable(descriptor, False)
    parent = Connection(descriptor)
    warnings.showwarning = lambda message, *_, **__: parent.send(("warning", str(message)))
    server = resolve_name(server_class)()
    while True:
        try:
            method, arguments = parent.recv()
        except EOFError:
            os._exit(0)
        try:
            parent.send(("done", getattr(server, method)(*arguments)))
        except Error as error:
            parent.send(("error", error._to_data()))
        except Exception as failure:
            parent.send(("error", InternalError(f"Unexpected {failure!r}.")._to_data()))


class Server:
    def __init__(self) -> None:
        self._executables: dict[int, Executable] = {}

    def start(self, pickled: bytes, options: list[str], devices: int) -> tuple[str, str, int]:
        """Return the plugin's name, its platform and its number of devices."""
        choice = select(pickle.loads(pickled))
        layer = command_line_layer(self._options(choice, options, devices))
        self._client = startup.start(choice, layer)
        return choice.name, platform_of(self._client), len(self._client.devices)

    def _options(self, choice: Choice, options: list[str], devices: int) -> list[str]:
        is_set = any(x.startswith("cpu_device_count") for x in options)
        if devices and "cpu_device_count" in option_names(choice) and not is_set:
            return [*options, f"cpu_device_count={devices}"]
        return options

    def compile(self, key: int, dropped: int | None, code: bytes, settings: dict[str, Any]) -> None:
        if dropped is not None:
            del self._executables[dropped]
        # A cached executable may come from an earlier build of the plugin that is being mended.
        compile_with = partial(self._client.compile, code, cache=False, **settings)
        self._executables[key] = with_typed_flags(
            lambda x: compile_with(flags=x), settings["flags"]
        )

    def run(self, key: int, arguments: list[list[Any]]) -> list[list[Any]]:
        """The arguments and the results each have an array for each device."""
        executable = self._executables[key]
        if len(executable.devices) == 1:
            return [[np.asarray(x)] for x in executable(*(x[0] for x in arguments))]
        return [list(map(np.asarray, x)) for x in executable.run_per_device(*arguments)]


def option_names(choice: Choice) -> set[str]:
    return {x.name for plugin in choice.hook_sources for x in plugin.option_schema or ()}


def platform_of(client: Client) -> str:
    """A plugin that is still being written may not name its platform yet."""
    with suppress(Error):
        return client.platform_name
    return ""

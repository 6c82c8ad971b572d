"""The child process in which one plugin compiles a program and runs it against the clock."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from xlaplug._base import jaxlib_adapter as jaxlib
from xlaplug._commands.bench.cost import count_work
from xlaplug._compare.results import Array
from xlaplug._compare.serving import Server, option_names
from xlaplug._discovery.choice import Choice
from xlaplug._native import Buffer
from xlaplug._programs.array_type import ArrayType
from xlaplug._programs.request import prepare, read_request
from xlaplug._runtime import Executable
from xlaplug._runtime.typed_flags import with_typed_flags
from xlaplug.errors import Error, InvalidArgumentError


class Timer(Server):
    def __init__(self) -> None:
        super().__init__()
        self._ignored: list[str] = []
        self._source: tuple[bytes, dict[str, Any]] | None = None

    def ignored_options(self) -> list[str]:
        return self._ignored

    def compile_timed(self, code: bytes, settings: dict[str, Any] | None) -> dict[str, Any]:
        """Without settings, the code is a saved executable."""
        client, seconds = self._client, 0.0

        def timed(flags: Any) -> Executable:
            nonlocal seconds
            start = time.perf_counter()
            if settings is None:
                executable = client.load(code)
            else:
                executable = client.compile(code, cache=False, **settings | {"flags": flags})
            seconds = time.perf_counter() - start
            return executable

        if settings is not None:
            self._source = code, settings
            # xlaplug's own imports and its trial of the flags are no part of the compiler's time.
            with suppress(Error):
                jaxlib.parse_mlir(b"module {}")
            client._compiler.flags(settings["flags"])
        self._executable = with_typed_flags(timed, settings["flags"] if settings else {})
        self._devices = self._executable.devices
        facts = {"device_kind": self._devices[0].kind, "device_count": len(self._devices)}
        return {**facts, "compile_seconds": seconds}

    def parameter_types(self) -> Sequence[ArrayType | None] | None:
        return self._executable.parameter_types

    def first_run(
        self, arguments: list[list[Array]], wants_last_result: bool
    ) -> tuple[float, Array | None]:
        """Each argument has an array for each device."""
        self._buffers = list(map(self._put, arguments))
        seconds, results = self._run()
        if not results:
            raise InvalidArgumentError(
                "The program has no results, so its end cannot be awaited.",
                hint="Have it return what it computes.",
            )
        self._donated = {
            index: arguments[index]
            for index, buffers in enumerate(self._buffers)
            if any(x.is_deleted() for x in buffers)
        }
        return seconds, np.asarray(results[-1]) if wants_last_result else None

    def take_turn(self, least_runs: int, most_runs: int, seconds: float) -> list[float]:
        times: list[float] = []
        end = time.monotonic() + seconds
        while len(times) < least_runs or (len(times) < most_runs and time.monotonic() < end):
            for index, arrays in self._donated.items():
                self._buffers[index] = self._put(arrays)
            times.append(self._run()[0])
        return times

    def memory(self) -> dict[str, Any]:
        use, peak = None, 0
        with suppress(Error):
            use = self._executable.memory_use()
        with suppress(Error):
            peak = max((x.memory_stats() or {}).get("peak_bytes_in_use", 0) for x in self._devices)
        return {"memory": use and {**use._asdict(), "total": use.total}, "peak_bytes": peak or None}

    def work(self) -> tuple[dict[str, Any] | None, list[str]]:
        source = None
        if self._source:
            code, settings = self._source
            source = prepare(read_request(code, **settings))
        return count_work(self._executable, source)

    def _put(self, arrays: Sequence[Array]) -> list[Buffer]:
        pairs = zip(arrays, self._devices, strict=True)
        return [self._client.put(array, device).block_until_ready() for array, device in pairs]

    def _run(self) -> tuple[float, Sequence[Buffer]]:
        """The results are returned so that freeing them is not timed."""
        executable = self._executable
        results: Sequence[Buffer]
        if len(self._devices) == 1:
            arguments = [buffers[0] for buffers in self._buffers]
            start = time.perf_counter()
            results = executable(*arguments)
        else:
            start = time.perf_counter()
            results = [x for shards in executable.run_per_device(*self._buffers) for x in shards]
        for result in results:
            result.block_until_ready()
        return time.perf_counter() - start, results


class SharingTimer(Timer):
    """A timer for one of several plugins, which get the same options and may share a device."""

    def _options(self, choice: Choice, options: list[str], devices: int) -> list[str]:
        known = option_names(choice)
        if known:
            names = {x: x.partition("=")[0].strip() for x in options}
            # An option with a type is one that the user knows to be missing from the schema.
            self._ignored = [x for x in names.values() if x not in known and ":" not in x]
            options = [x for x in options if names[x] not in self._ignored]
            # Two plugins may drive one device, and the first would take most of its memory.
            if "preallocate" in known and not any(x.startswith("preallocate") for x in options):
                options = [*options, "preallocate=false"]
        return super()._options(choice, options, devices)

"""Drives one plugin of a benchmark in its child process, and keeps what was measured."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from xlaplug._compare import placing
from xlaplug._compare.results import Array
from xlaplug._compare.runnable import Runnable
from xlaplug._compare.worker import FaultError, Side, Worker
from xlaplug._compare.workload import Workload
from xlaplug._programs import hlo
from xlaplug._programs.array_type import ArrayType
from xlaplug._programs.request import prepare, read_request
from xlaplug._programs.storage import container
from xlaplug._programs.storage.manifest import read_manifest
from xlaplug.errors import AbortedError, DeadlineExceededError, Error

_FIELDS = (
    *("device_kind", "device_count", "compile_seconds", "first_run_seconds", "median_seconds"),
    *("spread", "runs", "memory", "peak_bytes", "cost", "flops_per_second", "bytes_per_second"),
)
_QUANTILES = {"least": 0, "first_quartile": 0.25, "third_quartile": 0.75, "most": 1}


class TimedPlugin(Worker):
    def __init__(self, side: Side, is_one_of_several: bool, on_step: Callable[[str], None]) -> None:
        super().__init__(side, lambda: on_step(f"{self._doing} {self.label}"))
        server = "SharingTimer" if is_one_of_several else "Timer"
        self._server_class = f"xlaplug._commands.bench.timing:{server}"
        self._doing = "starting"
        self.error: Error | None = None
        self.ignored_options: list[str] = []
        self.types: Sequence[ArrayType | None] | None = None
        self._runnable = Runnable(b"")
        self._facts: dict[str, Any] = dict.fromkeys(_FIELDS)
        self._times: list[float] = []
        self._notes: list[str] = []

    @property
    def label(self) -> str:
        return self.name or self.side.request.plugin or "the plugin"

    @contextmanager
    def keeping_failure(self) -> Iterator[None]:
        """An error ends this plugin's part, so that the others can go on."""
        try:
            yield
        except Error as error:
            self.error = error
            self.close()

    def start(self) -> None:
        self.wait_until_started()
        self.ignored_options = self._call("starting", "ignored_options")
        self._notes += [f"It has no option {x}, which was left out." for x in self.ignored_options]

    def prepare(self, workload: Workload) -> None:
        """Compile or load the program, and learn the `types` of its whole arrays."""
        workload.compile(self.platform, lambda code: self._compile(workload, code))
        if self._runnable.size == 1:
            self.types = self._call("compiling for", "parameter_types")

    def _compile(self, workload: Workload, code: bytes) -> None:
        settings = None
        if workload.is_saved:
            manifest = read_manifest(container.unpack(code)[0])
            if manifest.spread.size > 1:
                self._runnable, self.types = placing.of_saved(manifest, workload.interface)
        else:
            spread = prepare(read_request(code)).spread
            if spread.size > 1:
                self._runnable, self.types = placing.of_program(code)
                code = self._runnable.code
            # Parsing HLO text takes a child process, whose start would count as compiling.
            code = hlo.from_text(code) if hlo.is_text(code) else code
            flags = {**workload.flags, **workload.plugin_flags, **self.side.flags}
            settings = {
                "replicas": spread.replicas,
                "partitions": spread.partitions,
                "flags": flags,
            }
        self.require_devices(self._runnable.size)
        self._facts |= self._call("compiling for", "compile_timed", code, settings)

    def run_first(self, workload: Workload, arrays: Sequence[Array]) -> None:
        arguments = self._runnable.to_devices(self._runnable.from_files(arrays))
        seconds, last = self._call("running on", "first_run", arguments, bool(workload.checks))
        self._facts["first_run_seconds"] = seconds
        try:
            if last is not None:
                workload.raise_if_failed(last)
        except Error as error:
            if workload.has_inputs:
                raise
            self._notes.append(f"The model refuses the generated values: {error.summary}")

    def take_turn(self, least_runs: int, most_runs: int, seconds: float) -> None:
        self._times += self._call("running on", "take_turn", least_runs, most_runs, seconds)

    def finish(self) -> None:
        facts, median = self._facts, float(np.median(self._times))
        spread = {name: float(np.quantile(self._times, x)) for name, x in _QUANTILES.items()}
        facts |= {"median_seconds": median, "spread": spread, "runs": len(self._times)}
        try:
            facts |= self._call("inspecting", "memory")
            facts["cost"], notes = self._call("inspecting", "work")
        except Error as error:
            notes = [f"Its cost could not be read: {error.summary}"]
        self._notes += notes
        for count, rate in (("flops", "flops_per_second"), ("bytes_accessed", "bytes_per_second")):
            if facts["cost"] and facts["cost"][count] is not None:
                facts[rate] = facts["cost"][count] / median

    def to_json(self) -> dict[str, Any]:
        return {"name": self.label, **self._facts, "notes": self._notes, "error": self.error}

    def _call(self, doing: str, method: str, *arguments: object) -> Any:
        self._doing = doing
        self._send(method, *arguments)
        try:
            return self._receive(self.side.request.timeout or math.inf, doing.split()[0])
        except FaultError as failure:
            if failure.fault.kind == "hang":
                raise DeadlineExceededError(str(failure)) from None
            hint = "Run again with --verbose for all of its output, and report that to its vendor."
            raise failure.error or AbortedError(str(failure), hint=hint) from None

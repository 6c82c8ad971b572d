"""Runs programs and pieces of them on the plugin and on the reference."""

import time
from collections.abc import Callable, Sequence
from typing import TypeAlias

from xlaplug._compare.cutting import Piece
from xlaplug._compare.results import Fault, Value
from xlaplug._compare.runnable import Runnable, collapsed, differing_results
from xlaplug._compare.tolerance import Tolerance
from xlaplug._compare.worker import FaultError, Worker
from xlaplug._programs.compile_options import Flags
from xlaplug.errors import Error

Run: TypeAlias = Callable[[Runnable, Sequence[Value]], list[Value]]

_LEAST_SECONDS = 60
_TIMES_THE_REFERENCE = 20
# Generated inputs can make a loop endless.
_REFERENCE_SECONDS = 600


class Pair:
    """The two plugins, for one program. Each way of running raises FaultError."""

    def __init__(self, plugin: Worker, reference: Worker, tolerance: Tolerance, flags: Flags):
        self.plugin, self.reference, self.tolerance = plugin, reference, tolerance
        self.flags = flags
        # How often a piece runs on the plugin. This grows if its results vary from run to run.
        self.runs = 1
        self._slowest = 0.0
        self._runnables: dict[str, Runnable] = {}

    def runnable(self, piece: Piece, text: str | None = None) -> Runnable:
        """`text` is a changed form of the piece's own."""
        text = text or piece.generic_text
        if text not in self._runnables:
            try:
                self._runnables[text] = piece.to_runnable(text)
            except Error as error:
                message = f"It cannot be cut out of the program: {error.summary}"
                raise FaultError(Fault("refused", message)) from None
        return self._runnables[text]

    def begin_compile(self, runnable: Runnable) -> None:
        """Have the plugin compile while the reference works."""
        self.plugin.begin_compile(runnable, self.flags)

    def on_plugin(self, runnable: Runnable, values: Sequence[Value]) -> list[Value]:
        return self._run(self.plugin, runnable, values, self._seconds)

    def distinct_on_plugin(
        self, runnable: Runnable, values: Sequence[Value], runs: int = 0
    ) -> list[list[Value]]:
        """Return each different outcome of several runs."""
        outcomes: list[list[Value]] = []
        for _ in range(runs or self.runs):
            results = self.on_plugin(runnable, values)
            if all(differing_results(results, x) for x in outcomes):
                outcomes.append(results)
        return outcomes

    def on_reference(self, runnable: Runnable, values: Sequence[Value]) -> list[Value]:
        start = time.monotonic()
        seconds = max(_REFERENCE_SECONDS, self._seconds)
        results = self._run(self.reference, runnable, values, seconds)
        self._slowest = max(self._slowest, time.monotonic() - start)
        return results

    @property
    def _seconds(self) -> float:
        default = _LEAST_SECONDS + _TIMES_THE_REFERENCE * self._slowest
        return self.plugin.side.request.timeout or default

    def _run(
        self, worker: Worker, runnable: Runnable, values: Sequence[Value], seconds: float
    ) -> list[Value]:
        if runnable.size > 1:
            results = worker.run(runnable, self.flags, runnable.to_devices(values), seconds)
            try:
                return runnable.from_devices(results)
            except Error as error:
                raise FaultError(Fault("wrong", error.summary)) from None
        by_device = [
            worker.run(runnable, self.flags, [[x[device % len(x)]] for x in values], seconds)
            for device in range(max(map(len, values), default=1))
        ]
        return [collapsed([x[0] for x in result]) for result in zip(*by_device, strict=True)]

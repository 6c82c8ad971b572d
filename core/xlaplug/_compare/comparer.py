"""Keeps the two plugins running while programs are compared on them."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from xlaplug._compare.pair import Pair
from xlaplug._compare.reading import Source
from xlaplug._compare.results import Array, Culprit, Examination, Value
from xlaplug._compare.runnable import Runnable, is_identical
from xlaplug._compare.subject import Subject
from xlaplug._compare.tolerance import Tolerance
from xlaplug._compare.worker import FaultError, Side, Worker

# Of the culprits that differ only in their place, this many keep their data for a reproducer.
_REPRODUCERS = 3


class Comparer:
    """A context manager. `on_step` is called many times a second with what is being done."""

    def __init__(
        self,
        plugin: Side,
        reference: Side,
        tolerance: Tolerance,
        on_step: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._tolerance, self._on_step = tolerance, on_step
        self._doing = "starting the plugins"
        self._workers = [Worker(x, lambda: on_step(self._doing)) for x in (plugin, reference)]
        self._first: dict[object, Culprit] = {}
        self._places: Counter[object] = Counter()

    def __enter__(self) -> Self:
        for worker in self._workers:
            worker.launch()
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.close()

    @property
    def names(self) -> tuple[str, str]:
        """The names of the plugin and the reference. Raises an Error if one does not start."""
        for worker in self._workers:
            if not worker.name:
                worker.wait_until_started()
        return self._workers[0].name, self._workers[1].name

    @property
    def platform(self) -> str:
        """The platform of the plugin that is tested."""
        self._workers[0].wait_until_started()
        return self._workers[0].platform

    def subject(self, source: Source) -> Subject:
        for worker in self._workers:
            worker.require_devices(source.replicas * source.partitions)
        plugin, reference = self._workers
        return Subject(source, Pair(plugin, reference, self._tolerance, source.flags), self._say)

    def examine(
        self, code: bytes, arrays: Sequence[Array], *, thorough: bool = True
    ) -> Examination:
        """Compare one call of a program."""
        subject = self.subject(Source(code))
        return self.examine_call(subject, subject.runnable.from_files(arrays), thorough=thorough)

    def identical_results(self, code: bytes, arrays: Sequence[Array]) -> list[bool] | None:
        """Say which results are the same bit for bit. Return None if a plugin gives none."""
        plugin, reference = self._workers
        pair, runnable = Pair(plugin, reference, self._tolerance, {}), Runnable(code)
        inputs = runnable.from_files(arrays)
        try:
            pair.begin_compile(runnable)
            expected, found = pair.on_reference(runnable, inputs), pair.on_plugin(runnable, inputs)
        except FaultError:
            return None
        if len(found) != len(expected):
            return None
        return [is_identical(a[0], b[0]) for a, b in zip(found, expected, strict=True)]

    def examine_call(
        self, subject: Subject, inputs: Sequence[Value], *, thorough: bool = True
    ) -> Examination:
        try:
            with np.errstate(all="ignore"):
                found = subject.examine(inputs, thorough=thorough)
        except FaultError as failure:
            return Examination(unchecked=[f"The reference cannot run the program. {failure}"])
        for culprit in found.culprits:
            key = culprit.operations, culprit.kind, culprit.dtype
            first = self._first.setdefault(key, culprit)
            self._places[key] += 1
            if self._places[key] > _REPRODUCERS and culprit.operation != "func.func":
                culprit.inputs, culprit.expected, culprit.repeats = (), (), first
        return found

    def _say(self, doing: str) -> None:
        self._doing = doing
        self._on_step(doing)

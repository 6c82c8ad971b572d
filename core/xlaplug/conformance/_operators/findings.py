"""Gathers what the cases showed into a verdict for each operation and dtype."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from xlaplug._compare.results import Culprit, Examination
from xlaplug.conformance._operators.cases import Cell


@dataclass
class _Failure:
    culprit: Culprit
    cases: dict[str, None] = field(default_factory=dict)


class Findings:
    """A failure in one case outweighs a refusal, and a refusal outweighs any number of passes."""

    def __init__(self) -> None:
        self.unchecked: list[str] = []
        self.hangs: Counter[str] = Counter()
        self._passes: Counter[Cell] = Counter()
        self._failures: dict[Cell, _Failure] = {}
        self._refusals: dict[Cell, _Failure] = {}

    def add_passes(self, cells: Iterable[Cell]) -> None:
        self._passes.update(cells)

    def add(self, case: str, found: Examination) -> None:
        self.add_passes(found.passed)
        self.unchecked += [f"{case}: {reason}" for reason in found.unchecked]
        self.hangs.update({x.operation for x in found.culprits if x.kind == "hang"})
        for culprit in found.culprits:
            kept = self._refusals if culprit.kind == "refused" else self._failures
            failure = kept.setdefault((culprit.operation, culprit.dtype), _Failure(culprit))
            failure.cases[case] = None

    def lacking_dtypes(self) -> set[str]:
        """Return the dtypes with which more operations were refused than passed."""
        refused = Counter(dtype for _, dtype in self._refusals)
        return set(refused - Counter(dtype for _, dtype in self._passes))

    def results(
        self, write_reproducer: Callable[[Culprit], str | None]
    ) -> Iterator[dict[str, Any]]:
        failures = self._refusals | self._failures
        for cell in sorted({*self._passes, *failures}):
            operation, dtype = cell
            named = {"operation": operation, "dtype": dtype}
            if failure := failures.get(cell):
                culprit = failure.culprit
                yield named | {
                    "verdict": "unsupported" if culprit.kind == "refused" else "fail",
                    "kind": culprit.kind,
                    "message": culprit.message,
                    "operations": list(culprit.operations),
                    "cases": list(failure.cases),
                    "text": culprit.text,
                    "reproducer": write_reproducer(culprit),
                }
            else:
                yield named | {
                    "verdict": "pass",
                    "kind": None,
                    "message": f"It agrees with the reference in {self._passes[cell]} case(s).",
                    "operations": [operation],
                    "cases": [],
                    "text": None,
                    "reproducer": None,
                }

"""Runs the chosen cases on a plugin and on the reference, and makes the report."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from xlaplug._base.escaping import printable
from xlaplug._compare import reproducers
from xlaplug._compare.comparer import Comparer
from xlaplug._compare.results import Culprit
from xlaplug._compare.tolerance import Tolerance
from xlaplug._compare.worker import Side
from xlaplug._discovery.hooks import absolute_path
from xlaplug.conformance import _known
from xlaplug.conformance._operators import names
from xlaplug.conformance._operators.cases import Program
from xlaplug.conformance._operators.export import Group, Selection, export
from xlaplug.conformance._operators.findings import Findings
from xlaplug.conformance._operators.merging import merge
from xlaplug.errors import FailedPreconditionError

_MERGED_CASES = 48
# A case with more operations is a whole algorithm, and each of them has small cases of its own.
_SMALL_CASE = 20
# Each hang costs the whole time limit.
_MAX_HANGS = 3


def run_operators(
    plugin: Side,
    reference: Side,
    tolerance: Tolerance,
    selection: Selection,
    output: str | None,
    known: Mapping[str, str],
    on_step: Callable[[str], None] = lambda _: None,
) -> dict[str, Any]:
    """Return the report. `known` adds to the plugin's own known failures."""
    parent = absolute_path(output) if output else None
    describe = "xlaplug.conformance._worker:describe_plugin"
    facts = replace(plugin.request, timeout=None).run(describe).checked()
    own = _known.of_plugin(facts["plugin"], facts["known"])
    findings, doing = Findings(), "starting the plugins"

    def on_group(group: Group) -> None:
        nonlocal doing
        doing = f"checking {group.name}, {group.position} of {group.total} groups done"
        for start in range(0, len(group.programs), _MERGED_CASES):
            on_step(doing)
            _compare(comparer, group.programs[start : start + _MERGED_CASES], findings)

    with Comparer(plugin, reference, tolerance, lambda _: on_step(doing)) as comparer:
        plugin_name, reference_name = comparer.names
        if plugin.settings == reference.settings:
            warning = f"{plugin_name} is compared with itself. Name another with --reference."
            warnings.warn(warning, stacklevel=1)
        doing = "lowering JAX's cases"
        exported = export(selection, on_group, lambda: on_step(doing))
    findings.unchecked += exported["unlowered"]

    def write_reproducer(culprit: Culprit) -> str | None:
        nonlocal parent
        try:
            return str(reproducers.write_new(parent, culprit, plugin.flags)) if parent else None
        except FailedPreconditionError as error:
            # The verdicts are still worth reporting.
            warnings.warn(printable(str(error)), stacklevel=1)
            parent = None
            return None

    results = [
        {**x, "known": names.known_reason({**own, **known}, x["operation"], x["dtype"])}
        for x in findings.results(write_reproducer)
    ]
    _check_not_empty(results, findings.unchecked)
    return {
        "plugin": plugin_name,
        "library": facts["library"],
        "reference": reference_name,
        "jax": exported["jax"],
        "seed": selection.seed,
        "cases": {"run": sum(exported["counts"].values()), "total": exported["total"]},
        "groups": list(exported["counts"]),
        "operators": results,
        "unchecked": findings.unchecked,
    }


def _compare(comparer: Comparer, cases: Sequence[Program], findings: Findings) -> None:
    """Run the cases as one program, and then examine each that was not identical bit for bit."""
    lacking = findings.lacking_dtypes()
    # One case that is refused would make the merged program useless.
    together = [
        case
        for case in cases
        if not any(dtype in lacking or findings.hangs[name] for name, dtype in case.cells)
    ]
    identical = _identical(comparer, together)
    for case in cases:
        hanging = sorted(x for x, _ in case.cells if findings.hangs[x] >= _MAX_HANGS)
        if case.name in identical:
            findings.add_passes(case.cells)
        elif hanging:
            findings.unchecked.append(
                f"{case.name}: It has {hanging[0]}, which has hung too often."
            )
        else:
            is_small = case.size <= _SMALL_CASE
            findings.add(case.name, comparer.examine(case.code, case.arrays, thorough=is_small))


def _identical(comparer: Comparer, cases: Sequence[Program]) -> set[str]:
    if len(cases) < 2:
        return set()
    same = comparer.identical_results(*merge(cases))
    found, start = set(), 0
    for case in cases:
        if same and all(same[start : start + case.result_count]):
            found.add(case.name)
        start += case.result_count
    return found


def _check_not_empty(results: Sequence[Mapping[str, Any]], unchecked: Sequence[str]) -> None:
    """A run must not pass because it compared nothing."""
    if not results and unchecked:
        raise FailedPreconditionError(
            f"No case could be compared. {unchecked[0]}", hint="Name another --reference."
        )
    if not results:
        raise FailedPreconditionError(
            "The chosen cases have no operation to compare.",
            hint="Choose other groups or operations, or add --all.",
        )

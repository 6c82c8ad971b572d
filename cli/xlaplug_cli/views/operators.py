from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from xlaplug_cli.views.layout import labelled, print_blocks, table

_VERDICTS = ("pass", "fail", "unsupported")
_MAX_LISTED = 10

Result = Mapping[str, Any]


def show_groups(groups: Sequence[Mapping[str, Any]]) -> None:
    rows = table("Group", "Cases", "Dtypes")
    for group in groups:
        rows.add_row(group["group"], str(group["cases"]), " ".join(group["dtypes"]))
    print_blocks(rows)


def show_operators(report: Mapping[str, Any]) -> None:
    results = report["operators"]
    counts = table("Dtype", *(verdict.title() for verdict in _VERDICTS))
    dtypes: dict[str, Counter[str]] = {}
    for result in sorted(results, key=lambda x: _natural(x["dtype"])):
        dtypes.setdefault(result["dtype"], Counter())[result["verdict"]] += 1
    dtypes["all"] = Counter(result["verdict"] for result in results)
    for name, found in dtypes.items():
        counts.add_row(name, *(str(found[verdict] or "-") for verdict in _VERDICTS))
    details = _unchecked(report["unchecked"]), _unsupported(results), _failures(results)
    print_blocks(counts, *map(labelled, (*details, _summary(report))))


def _natural(dtype: str) -> tuple[str, int, str]:
    return dtype.rstrip("0123456789"), len(dtype), dtype


def _by_operation(results: Sequence[Result], verdict: str) -> Iterator[tuple[str, Result]]:
    """Yield each operation with its dtypes, and the result for the first of them."""
    alike: dict[object, list[Result]] = {}
    for result in (x for x in results if x["verdict"] == verdict):
        alike.setdefault((result["operation"], result["kind"], result["known"]), []).append(result)
    for found in alike.values():
        found.sort(key=lambda x: _natural(x["dtype"]))
        yield f"{found[0]['operation']} ({', '.join(x['dtype'] for x in found)})", found[0]


def _unchecked(sentences: Sequence[str]) -> Iterator[tuple[str, str]]:
    for sentence in sentences[:_MAX_LISTED]:
        yield "not compared", sentence.partition("\n")[0]
    if len(sentences) > _MAX_LISTED:
        yield "not compared", f"{len(sentences) - _MAX_LISTED} more, which --json and --html list"


def _unsupported(results: Sequence[Result]) -> Iterator[tuple[str, str]]:
    for subject, first in _by_operation(results, "unsupported"):
        yield "unsupported", subject + ": " + first["message"].partition("\n")[0]


def _failures(results: Sequence[Result]) -> Iterator[tuple[str, str]]:
    for subject, first in _by_operation(results, "fail"):
        if first["known"] is not None:
            yield "known fail", f"{subject}\n{first['known']}"
            continue
        lines = [subject, first["message"], f"Case: {first['cases'][0]}"]
        if len(first["operations"]) > 1:
            lines.append(f"Only together: {', '.join(first['operations'])}")
        if first["reproducer"]:
            lines.append(f"Reproducer: {first['reproducer']}")
        yield "fail", "\n".join(lines)
    # An entry without a dtype is still needed while any dtype fails.
    needed = {(x["operation"], x["known"]) for x in results if x["verdict"] != "pass"}
    for subject, first in _by_operation(results, "pass"):
        if first["known"] is not None and (first["operation"], first["known"]) not in needed:
            yield (
                "passes here",
                f"{subject}\nIt is a known failure, but not in these cases against this reference.",
            )


def _summary(report: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    cases, operations = report["cases"], {x["operation"] for x in report["operators"]}
    yield "compared", f"{report['plugin']} with {report['reference']}"
    yield (
        "cases",
        f"{cases['run']:,} of {cases['total']:,} (JAX {report['jax']}, seed {report['seed']})",
    )
    yield "groups", str(len(report["groups"]))
    yield "operations", str(len(operations))
    for change in report["changes"] or ():
        verdicts = f"{change['before'] or 'not run'} before, {change['after']} now"
        label = "worse" if change["worse"] else "changed"
        yield label, f"{change['operation']} ({change['dtype']}): {verdicts}"
    if report["changes"] == []:
        yield "changed", "nothing"

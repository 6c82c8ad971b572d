from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from xlaplug_cli.views.layout import labelled, print_blocks, table

_VERDICTS = ("pass", "fail", "unsupported")


def show_rules(rules: Sequence[Mapping[str, str]]) -> None:
    print_blocks(labelled((rule["rule"], rule["statement"]) for rule in rules))


def show_report(report: Mapping[str, Any]) -> None:
    results = report["results"]
    counts = table("Group", *(verdict.title() for verdict in _VERDICTS))
    groups: dict[str, Counter[str]] = {}
    for result in results:
        groups.setdefault(result["rule"].partition("-")[0], Counter())[result["verdict"]] += 1
    groups["all"] = Counter(result["verdict"] for result in results)
    for name, found in groups.items():
        counts.add_row(name, *(str(found[verdict] or "-") for verdict in _VERDICTS))
    details = _unsupported(results), _failures(results), _summary(report)
    print_blocks(counts, *map(labelled, details))


def _unsupported(results: Sequence[Mapping[str, Any]]) -> Iterator[tuple[str, str]]:
    by_reason: dict[str, list[str]] = {}
    for result in results:
        if result["verdict"] == "unsupported":
            by_reason.setdefault(result["message"].partition("\n")[0], []).append(result["rule"])
    for reason, rules in by_reason.items():
        names = ", ".join(rules) if len(rules) < 4 else f"{len(rules)} rules"
        yield "unsupported", f"{names}: {reason}"


def _failures(results: Sequence[Mapping[str, Any]]) -> Iterator[tuple[str, str]]:
    for result in results:
        rule = f"{result['rule']}: {result['statement']}"
        if result["verdict"] == "fail":
            label = "fail" if result["known"] is None else "known fail"
            yield label, f"{rule}\n{result['known'] or result['message']}"
        elif result["verdict"] == "pass" and result["known"] is not None:
            yield "now passes", f"{rule}\nRemove it from the list of known failures."


def _readiness(row: Mapping[str, Any]) -> str:
    faults = [f"lacks {', '.join(row['missing'])}"] if row["missing"] else []
    if row["unmet_rules"]:
        faults.append(f"needs {', '.join(row['unmet_rules'])} to pass")
    if faults:
        return "; ".join(faults)
    if row["untried"]:
        return f"{len(row['untried'])} of the functions that it needs did not run"
    if row["untried_rules"]:
        return f"needs {', '.join(row['untried_rules'])}, which did not run"
    return "has every function that it needs"


def _summary(report: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    from xlaplug.conformance._registry import all_rules

    is_whole_suite = len(report["results"]) == len(all_rules())
    for row in report["readiness"]:
        # Whoever chose a few rules knows that the others did not run.
        if is_whole_suite or row["ready"] is not None:
            yield f"{row['framework']} {row['version']}", _readiness(row)
    for change in report["changes"] or ():
        text = f"{change['rule']}: {change['before'] or 'not run'} before, {change['after']} now"
        yield "worse" if change["worse"] else "changed", text
    if report["changes"] == []:
        yield "changed", "nothing"

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.table import Table

from xlaplug_cli.views.layout import print_blocks, printable, table

_VERDICTS = ("pass", "fail", "unsupported")


def show_rules(rules: Sequence[Mapping[str, str]]) -> None:
    print_blocks(_pairs((rule["rule"], rule["statement"]) for rule in rules))


def show_report(report: Mapping[str, Any]) -> None:
    results = report["results"]
    counts = table("Group", *(verdict.title() for verdict in _VERDICTS))
    groups: dict[str, Counter[str]] = {}
    for result in results:
        groups.setdefault(result["rule"].partition("-")[0], Counter())[result["verdict"]] += 1
    groups["all"] = Counter(result["verdict"] for result in results)
    for name, found in groups.items():
        counts.add_row(name, *(str(found[verdict] or "-") for verdict in _VERDICTS))
    blocks = [
        _pairs(rows) for rows in (_unsupported(results), _failures(results), _outlook(report))
    ]
    print_blocks(counts, *(block for block in blocks if block.row_count))


def _pairs(rows: Iterator[tuple[str, str]]) -> Table:
    shown = table("", "", show_header=False)
    for name, text in rows:
        shown.add_row(name, printable(text))
    return shown


def _unsupported(results: Sequence[Mapping[str, Any]]) -> Iterator[tuple[str, str]]:
    by_reason: dict[str, list[str]] = {}
    for result in results:
        if result["verdict"] == "unsupported":
            by_reason.setdefault(result["message"].partition("\n")[0], []).append(result["rule"])
    for reason, rules in by_reason.items():
        yield (
            "unsupported",
            f"{', '.join(rules) if len(rules) < 4 else f'{len(rules)} rules'}: {reason}",
        )


def _failures(results: Sequence[Mapping[str, Any]]) -> Iterator[tuple[str, str]]:
    for result in results:
        rule = f"{result['rule']}: {result['statement']}"
        if result["verdict"] == "fail":
            label = "fail" if result["known"] is None else "known fail"
            yield label, f"{rule}\n{result['known'] or result['message']}"
        elif result["verdict"] == "pass" and result["known"] is not None:
            yield "now passes", f"{rule}\nTake it off the list of known failures."


def _outlook(report: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for row in report["readiness"]:
        if row["missing"]:
            state = f"lacks {', '.join(row['missing'])}"
        else:
            state = (
                f"{len(row['untried'])} functions that it needs were not tried"
                if row["untried"]
                else "has every function that it needs"
            )
        yield f"{row['framework']} {row['version']}", state
    for change in report["changes"] or ():
        text = f"{change['rule']}: {change['before'] or 'not run'} before, {change['after']} now"
        yield "worse" if change["worse"] else "changed", text
    if report["changes"] == []:
        yield "changed", "nothing"

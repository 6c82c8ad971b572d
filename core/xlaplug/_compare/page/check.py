"""The page of `xlaplug check --operators`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from xml.etree.ElementTree import Element

from xlaplug._compare.page.diff import KINDS
from xlaplug._compare.page.markup import (
    Content,
    code,
    count,
    element,
    fields,
    folded,
    heading,
    section,
    sentences,
    table,
)
from xlaplug._compare.page.matrix import matrix, state_of

_SECTIONS = {"fail": "Failures", "known": "Known failures", "unsupported": "Unsupported"}


def title(report: Mapping[str, Any]) -> str:
    return f"xlaplug check --operators: {report['plugin']}"


def body(report: Mapping[str, Any]) -> Iterator[Content]:
    results, cases = report["operators"], report["cases"]
    sample = "" if report["seed"] is None else f", with the seed {report['seed']}"
    facts = [
        ("Plugin", code(report["plugin"])),
        ("Reference", code(report["reference"])),
        ("Cases", f"{cases['run']:,} of {cases['total']:,}, from JAX {report['jax']}{sample}"),
        ("Operations", f"{len({x['operation'] for x in results}):,}"),
    ]
    yield heading("xlaplug check --operators", *_verdict(report), facts)
    if changes := report["changes"]:
        rows = [
            (
                code(x["operation"]),
                x["dtype"],
                x["before"] or "not run",
                x["after"] or "not run",
                "yes" if x["worse"] else "no",
            )
            for x in changes
        ]
        yield section("Changes", table(("Operation", "Dtype", "Before", "Now", "Worse"), rows))
    faults = {f"fault-{i}": x for i, x in enumerate(results) if x["verdict"] != "pass"}
    yield matrix(results, {(x["operation"], x["dtype"]): name for name, x in faults.items()})
    for state, words in _SECTIONS.items():
        if found := [_fault(name, x) for name, x in faults.items() if state_of(x) == state]:
            yield section(words, *found)
    yield sentences("Not compared", report["unchecked"])


def _verdict(report: Mapping[str, Any]) -> tuple[str, str]:
    states = [state_of(x) for x in report["operators"]]
    failing = {x["operation"] for x in report["operators"] if state_of(x) == "fail"}
    if report["changes"] is not None:
        worse = sum(x["worse"] for x in report["changes"])
        words = f"{count(worse, 'regression')} since the earlier report"
        return "fail" if worse else "pass", words
    if failing:
        return "fail", f"The plugin fails on {count(len(failing), 'operation')}"
    if "pass" not in states:
        return "known", "No operation passed"
    if "known" in states:
        return "known", "The plugin has only known failures"
    return "pass", "Every operation that the plugin ran agrees with the reference"


def _fault(anchor: str, result: Mapping[str, Any]) -> Element:
    kind = element("span", KINDS[result["kind"]], class_=f"tag {state_of(result)}")
    group: Sequence[str] = result["operations"]
    facts = [
        ("Known", result["known"]),
        ("Only together", code(", ".join(group)) if len(group) > 1 else None),
        ("Reproducer", code(result["reproducer"])),
    ]
    return element(
        "article",
        element("h3", code(result["operation"]), f" {result['dtype']} ", kind),
        element("p", result["message"], class_="message"),
        fields(facts),
        folded(count(len(result["cases"]), "case"), element("pre", "\n".join(result["cases"]))),
        folded("The smallest program that shows it", element("pre", result["text"])),
        id=anchor,
    )

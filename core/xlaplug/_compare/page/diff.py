"""The page of `xlaplug diff`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from xml.etree.ElementTree import Element

from xlaplug._compare.page.chart import error_chart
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
from xlaplug._compare.page.matrix import matrix

KINDS = {"wrong": "wrong values", "refused": "refused", "crash": "crash", "hang": "hang"}
_MAX_OPEN_PROGRAMS = 3


def title(report: Mapping[str, Any]) -> str:
    return f"xlaplug diff: {report['plugin']} against {report['reference']}"


def body(report: Mapping[str, Any]) -> Iterator[Content]:
    culprits, calls = report["culprits"], report["calls"]
    facts = [
        ("Source", code(report["source"])),
        ("Plugin", code(report["plugin"])),
        ("Reference", code(report["reference"])),
        ("Calls", f"{calls['compared']:,} compared, {calls['disagreed']:,} disagreed"),
    ]
    yield heading("xlaplug diff", *_verdict(report), facts)
    if culprits:
        yield section("Operations at fault", *(_culprit(i, x) for i, x in enumerate(culprits)))
    yield sentences("Not compared", report["unchecked"])
    yield sentences("Notes", report["notes"])
    if report["programs"]:
        yield section("Error along the program", *_programs(report["programs"]))
    anchors: dict[tuple[str, str], str] = {}
    for index, culprit in enumerate(culprits):
        for operation in (culprit["operation"], *culprit["operations"]):
            anchors.setdefault((operation, culprit["dtype"]), f"fault-{index}")
    yield matrix(report["operators"], anchors)


def _verdict(report: Mapping[str, Any]) -> tuple[str, str]:
    if report["agree"] is None:
        return "known", "No fault was found, but not everything could be compared"
    if report["agree"]:
        return "pass", "The plugin agrees with the reference"
    found = f" in {count(len(report['culprits']), 'place')}" if report["culprits"] else ""
    return "fail", f"The plugin disagrees with the reference{found}"


def _culprit(index: int, culprit: Mapping[str, Any]) -> Element:
    call = "" if culprit["call"] is None else f", call {culprit['call']}"
    group = culprit["operations"]
    facts = [
        ("Source", code(culprit["location"])),
        ("Only together", code(", ".join(group)) if len(group) > 1 else None),
        ("Program", f"{culprit['program']}{call}"),
        ("Reproducer", code(culprit["reproducer"])),
    ]
    kind = element("span", KINDS[culprit["kind"]], class_="tag fail")
    program = element("pre", culprit["text"])
    return element(
        "article",
        element("h3", code(culprit["operation"]), f" {culprit['dtype']} ", kind),
        element("p", culprit["message"], class_="message"),
        fields(facts),
        folded("The smallest program that shows it", program, is_open=index < _MAX_OPEN_PROGRAMS),
        id=f"fault-{index}",
    )


def _programs(programs: Sequence[Mapping[str, Any]]) -> Iterator[Element]:
    measured = sorted((x for x in programs if x["steps"]), key=lambda x: not x["disagreed"])
    if measured:
        yield element(
            "p",
            "A step's error is a multiple of what rounding can explain. "
            "A triangle marks an error above 1, which is a fault.",
        )
    for program in measured:
        calls = f" {count(program['calls'], 'call')}, {program['disagreed']:,} disagreed"
        name = element("h3", code(program["name"]), element("small", calls))
        yield element("article", name, *error_chart(program["steps"]))
    if others := [x for x in programs if not x["steps"]]:
        rows = [(code(x["name"]), f"{x['calls']:,}", f"{x['disagreed']:,}") for x in others]
        yield folded(
            f"No step was measured in {count(len(others), 'program')}",
            table(("Program", "Calls", "Disagreed"), rows),
            is_open=not measured,
        )

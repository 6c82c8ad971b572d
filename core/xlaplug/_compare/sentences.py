"""Puts the report of a comparison into words, for the terminal and for a failed assertion."""

from collections.abc import Iterator, Mapping, Sequence
from textwrap import indent
from typing import Any

from xlaplug._base.escaping import quote_path

_KINDS = {"wrong": "is wrong", "refused": "is refused", "crash": "crashes", "hang": "hangs"}
_SUBJECTS = {"func.func": "The whole program", "func.return": "Returning an argument unchanged"}
_MAX_PLACES, _MAX_LINES, _MAX_WIDTH = 6, 16, 240


def describe(report: Mapping[str, Any]) -> Iterator[str]:
    """Yield paragraphs. The conclusion is last, where a terminal leaves it in sight."""
    alike: dict[object, list[Mapping[str, Any]]] = {}
    for culprit in report["culprits"]:
        key = tuple(culprit["operations"]), culprit["kind"], culprit["dtype"]
        alike.setdefault(key, []).append(culprit)
    yield from map(_describe_culprits, alike.values())
    remarks = [f"Not compared: {x}" for x in report["unchecked"]]
    if remarks := remarks + [f"Note: {x}" for x in report["notes"]]:
        yield "\n".join(remarks)

    plugin, reference, calls = report["plugin"], report["reference"], report["calls"]
    compared = f"{calls['compared']:,} call(s) of {len(report['programs']):,} program(s)"
    if report["agree"]:
        lacking = "" if report["complete"] else " The recording lacks a part of the run."
        yield f"All agree: {plugin} gives the results of {reference} in {compared}.{lacking}"
    elif report["culprits"]:
        names = ", ".join(dict.fromkeys(x["operation"] for x in report["culprits"]))
        yield (
            f"{plugin} disagrees with {reference} in {calls['disagreed']:,} of {compared}. "
            f"At fault: {names}."
        )
    elif not calls["compared"]:
        yield f"No call could be compared between {plugin} and {reference}."
    else:
        yield f"No fault of {plugin} was found in {compared}, but a part could not be compared."


def _describe_culprits(culprits: Sequence[Mapping[str, Any]]) -> str:
    first = culprits[0]
    others = [x for x in dict.fromkeys(first["operations"]) if x != first["operation"]]
    is_group = len(first["operations"]) > 1 and first["operation"] != "func.func"
    company = f", but only together with {', '.join(others) or 'another'}" if is_group else ""
    subject = _SUBJECTS.get(first["operation"], first["operation"])
    places = [f"at {x['location']}, in {x['program']}" for x in culprits if x["location"]]
    if len(places) > _MAX_PLACES:
        places[_MAX_PLACES - 1 :] = [f"and at {len(places) - _MAX_PLACES + 1} more places"]
    lines = [x[:_MAX_WIDTH] for x in first["text"].splitlines()]
    details = [
        *(places or [f"in {first['program']}"]),
        first["message"],
        *(f"| {x}" for x in (lines if len(lines) <= _MAX_LINES else ())),
        *([f"Reproducer: {quote_path(first['reproducer'])}"] if first["reproducer"] else ()),
    ]
    heading = f"{subject} {_KINDS[first['kind']]} for {first['dtype']}{company}"
    return heading + "\n" + indent("\n".join(details), "  ")

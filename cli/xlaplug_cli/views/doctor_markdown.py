"""Renders the diagnosis for a bug report. Text from the machine is formatted as code."""

import re
from collections.abc import Iterable, Iterator, Sequence

from xlaplug._base.escaping import printable
from xlaplug._distributed.ranks import name_ranks
from xlaplug._doctor.report import STAGES, Diagnosis


def show_markdown(diagnosis: Diagnosis) -> None:
    print("\n\n".join(_blocks(diagnosis)))


def _blocks(diagnosis: Diagnosis) -> Iterator[str]:
    yield "### xlaplug doctor"
    for applied in diagnosis.fixes or ():
        yield f"**{applied.outcome}** The command for {_code(applied.finding)}"
        undo = f"\n# To undo it:\n# {applied.undo}" if applied.changes else ""
        yield _fenced(applied.command + undo, "sh")
        if applied.problem:
            yield _fenced(applied.problem, "text")
    if diagnosis.plugins:
        rows = ([_code(x.name), *(x.stages[stage] for stage in STAGES)] for x in diagnosis.plugins)
        yield _table(["Plugin", *map(str.capitalize, STAGES)], rows)
    for finding in diagnosis.findings:
        cause = f", caused by {_code(finding.caused_by)}" if finding.caused_by else ""
        yield f"**{finding.severity}** {_code(finding.id)}{cause}"
        fix = f"\nFix: {finding.fix}" if finding.fix and not cause else ""
        yield _fenced(finding.message + fix, "text")
        if finding.command and not cause:
            yield _fenced(finding.command, "sh")
    if diagnosis.agreement:
        yield _table(
            ["Subject", "Value", "Ranks", "Odd"],
            (
                [_code(row.subject), _code(row.value), name_ranks(row.ranks), "yes" * row.is_odd]
                for row in diagnosis.agreement
            ),
        )
    details = [f"{name}: {value}" for name, value in diagnosis.environment.items()]
    for plugin in diagnosis.plugins:
        for library in plugin.libraries:
            hidden = "".join(f", over {path}" for path in library["shadows"])
            details.append(f"{plugin.name} loads {library['path']} ({library['found_by']}){hidden}")
    if details:
        yield "<details><summary>Environment</summary>"
        yield _fenced("\n".join(details), "text")
        yield "</details>"


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (headings, ["---"] * len(headings), *rows)
    return "\n".join(
        "| " + " | ".join(x.replace("|", "\\|") for x in line) + " |" for line in lines
    )


def _ticks(text: str, minimum: int) -> str:
    return "`" * max([minimum, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    ticks, space = _ticks(text, 1), " " * ("`" in text)
    return ticks + space + printable(text).replace("\n", " ") + space + ticks


def _fenced(text: str, language: str) -> str:
    return f"{_ticks(text, 3)}{language}\n{printable(text)}\n{_ticks(text, 3)}"

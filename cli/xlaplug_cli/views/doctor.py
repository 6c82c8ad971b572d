import textwrap
from collections.abc import Iterator

from rich.table import Table
from rich.text import Text

from xlaplug._base.escaping import printable
from xlaplug._distributed.ranks import rank_ranges
from xlaplug._doctor.report import STAGES, AppliedFix, Diagnosis
from xlaplug.checks._finding import Finding
from xlaplug_cli.views.layout import output_width, print_blocks, styled, table

_VERDICTS = {"passed": ("ok", "green"), "failed": ("FAILED", "bold red"), "skipped": ("-", "dim")}
_SEVERITY_STYLES = {"ok": "green", "info": "dim", "warning": "yellow", "error": "bold red"}
_WIDTH_FOR_STAGE_COLUMNS = 60
_INDENT = " " * len("warning ")
_MAX_EFFECT_LENGTH = 240


def _stages(diagnosis: Diagnosis) -> Table:
    narrow = output_width() < _WIDTH_FOR_STAGE_COLUMNS
    rows = table("Plugin", *(["Stages"] if narrow else map(str.capitalize, STAGES)))
    for plugin in diagnosis.plugins:
        name = plugin.name + (" (default)" if plugin.name == diagnosis.default else "")
        cells = {stage: Text(*_VERDICTS[plugin.stages[stage]]) for stage in STAGES}
        if narrow:
            lines = [Text(f"{x} ") + cells[x] for x in STAGES if plugin.stages[x] != "skipped"]
            rows.add_row(name, Text("\n").join(lines) or Text(*_VERDICTS["skipped"]))
        else:
            rows.add_row(name, *cells.values())
    return rows


def _agreement(diagnosis: Diagnosis) -> Table:
    rows = table("Subject", "Value", "Ranks", "")
    subjects = [row.subject for row in diagnosis.agreement]
    for index, row in enumerate(diagnosis.agreement):
        rows.add_row(
            row.subject if subjects.index(row.subject) == index else "",
            row.value,
            rank_ranges(row.ranks),
            Text("<- odd" if row.is_odd else "", "bold red"),
        )
    return rows


def _finding(finding: Finding) -> Iterator[Text]:
    if finding.caused_by:
        if finding.severity != "info":
            effect = textwrap.shorten(finding.message, _MAX_EFFECT_LENGTH, placeholder=" ...")
            yield from _wrapped(Text(_INDENT + "So: "), effect, "dim")
        return
    label = Text(finding.severity.ljust(len(_INDENT)), _SEVERITY_STYLES[finding.severity])
    yield from _wrapped(label, (f"[{finding.id}] " if finding._is_fault else "") + finding.message)
    if finding.fix:
        yield from _wrapped(Text(_INDENT), ("Fix: " if finding._is_fault else "") + finding.fix)
    if finding.command:
        # A command is never wrapped, so that it can be pasted.
        yield styled(f"{_INDENT}  {finding.command}", "bold")


def _wrapped(lead: Text, text: str, style: str = "") -> Iterator[Text]:
    width = max(output_width() - len(lead), 20)
    for paragraph in printable(text).splitlines():
        hanging = "    " if paragraph.startswith(" ") else ""
        for line in textwrap.wrap(
            paragraph,
            width,
            subsequent_indent=hanging,
            break_long_words=False,
            break_on_hyphens=False,
        ):
            yield Text.assemble(lead, (line, style))
            lead = Text(" " * len(lead))


def show_proposal(finding: Finding, undo: str) -> None:
    lines = [*_finding(finding), *_undo(undo, "No version changes, so nothing needs undoing.")]
    print_blocks(Text("\n").join(lines))


def _undo(command: str, otherwise: str) -> Iterator[Text]:
    yield from _wrapped(Text(_INDENT), "To undo it:" if command else otherwise)
    if command:
        yield styled(f"{_INDENT}  {command}", "bold")


def _applied(fix: AppliedFix) -> Iterator[Text]:
    label = Text("ran".ljust(len(_INDENT)), "green")
    if fix.outcome == "failed":
        label = Text("failed".ljust(len(_INDENT)), "bold red")
    yield from _wrapped(label, f"The command for [{fix.finding}]. {fix.problem or ''}")
    for name, (old, new) in fix.changes.items():
        change = f"{old} -> {new}" if old and new else f"{new} added" if new else f"{old} removed"
        yield from _wrapped(Text(_INDENT), f"  {name} {change}")
    yield from _undo(fix.undo, "No version changed.")


def show_diagnosis(diagnosis: Diagnosis) -> None:
    lines: list[Text] = []
    after_fault = False
    for finding in diagnosis.findings:
        if not finding.caused_by:
            lines += [Text()] * after_fault
            after_fault = finding._is_fault
        lines += _finding(finding)
    applied = (
        Text("\n").join(_applied(x)) for x in diagnosis.fixes or () if x.outcome != "declined"
    )
    print_blocks(*applied, _stages(diagnosis), _agreement(diagnosis), Text("\n").join(lines))

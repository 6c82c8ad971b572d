from rich.table import Table
from rich.text import Text

from xlaplug.doctor.report import STAGES, Diagnosis
from xlaplug_cli.views.layout import output_width, print_blocks, table

_VERDICTS = {"passed": ("ok", "green"), "failed": ("FAILED", "bold red"), "skipped": ("-", "dim")}
_SEVERITY_STYLES = {"ok": "green", "info": "dim", "warning": "yellow", "error": "bold red"}
_WIDTH_FOR_STAGE_COLUMNS = 60


def _stages(diagnosis: Diagnosis) -> Table:
    narrow = output_width() < _WIDTH_FOR_STAGE_COLUMNS
    rows = table("Plugin", *(["Stages"] if narrow else map(str.capitalize, STAGES)))
    for plugin in diagnosis.plugins:
        name = plugin.name + (" (default)" if plugin.name == diagnosis.default else "")
        cells = [Text(*_VERDICTS[plugin.stages[stage]]) for stage in STAGES]
        if narrow:
            reached = [
                (s, cell) for s, cell in zip(STAGES, cells, strict=True) if cell.plain != "-"
            ]
            cells = [Text("\n").join(Text(f"{s} ") + cell for s, cell in reached) or cells[0]]
        rows.add_row(name, *cells)
    return rows


def show_diagnosis(diagnosis: Diagnosis) -> None:
    findings = table("", "", show_header=False)
    findings.columns[0].no_wrap = True
    for finding in diagnosis.findings:
        lead = "Fix: " if finding.severity in ("warning", "error") else ""
        findings.add_row(
            Text(finding.severity, _SEVERITY_STYLES[finding.severity]),
            finding.message + (f"\n{lead}{finding.fix}" if finding.fix else ""),
        )
    print_blocks(_stages(diagnosis), findings)

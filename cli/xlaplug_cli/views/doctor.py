from rich.text import Text

from xlaplug.doctor.report import STAGES, Diagnosis
from xlaplug_cli.views.layout import print_blocks, table

_VERDICTS = {"passed": ("ok", "green"), "failed": ("FAILED", "bold red"), "skipped": ("-", "dim")}
_SEVERITY_STYLES = {"ok": "green", "info": "dim", "warning": "yellow", "error": "bold red"}


def show_diagnosis(diagnosis: Diagnosis) -> None:
    stages = table("Plugin", *(stage.capitalize() for stage in STAGES))
    for plugin in diagnosis.plugins:
        name = plugin.name + (" (default)" if plugin.name == diagnosis.default else "")
        stages.add_row(name, *(Text(*_VERDICTS[plugin.stages[stage]]) for stage in STAGES))

    findings = table("", "", show_header=False)
    findings.columns[0].no_wrap = True
    for finding in diagnosis.findings:
        lead = "Fix: " if finding.severity in ("warning", "error") else ""
        findings.add_row(
            Text(finding.severity, _SEVERITY_STYLES[finding.severity]),
            finding.message + (f"\n{lead}{finding.fix}" if finding.fix else ""),
        )
    print_blocks(stages, findings)

"""Decides which plugins to probe, and turns what happens into findings."""

import re
from dataclasses import replace

from xlaplug.doctor.report import STAGES, Diagnosis, Examination, Finding, Severity, stages
from xlaplug.host import getenv
from xlaplug.isolation.parent import Outcome
from xlaplug.plugins.discovery import discover
from xlaplug.plugins.environment import ORIGINS
from xlaplug.plugins.listing import SELECTOR, PluginInfo, describe_chosen, list_catalog
from xlaplug.tools.request import Request

# For each step of the probe: the stages passed before it, its finding, and what did not happen.
_STEPS = {
    "configure": (1, "plugin-misconfigured", "cannot be configured"),
    "load": (1, "load-failed", "does not load"),
    "initialize": (2, "initialize-failed", "does not initialize"),
    "client": (3, "client-failed", "cannot make a client"),
    "program": (4, "program-failed", "cannot run a program"),
    "teardown": (4, "program-failed", "ran a program, but failed as its client was destroyed"),
}
_SEVERITY_ORDER = ("error", "warning", "ok", "info")


def diagnose(request: Request) -> Diagnosis:
    catalog = discover()
    listed = list_catalog(catalog)
    default = next((info for info in listed if info.default), None)
    if request.plugin:
        results = [_examine(describe_chosen(request.plugin, catalog), request, needed=True)]
    else:
        results = [_examine_listed(info, default, request) for info in listed]

    findings = [finding for finding, _ in results]
    if not request.plugin and default is None:
        fix = "Install one, for example with: pip install xla-cpu-pjrt"
        findings.append(Finding("no-plugin", "error", "No plugin has a library and a chip.", fix))
    findings.sort(key=lambda finding: _SEVERITY_ORDER.index(finding.severity))
    return Diagnosis(findings, [entry for _, entry in results], default.name if default else None)


def _examine_listed(
    info: PluginInfo, default: PluginInfo | None, request: Request
) -> tuple[Finding, Examination]:
    if info.default:
        return _examine(info, replace(request, plugin=getenv(SELECTOR) or info.name), needed=True)
    if info.chips == 0 and not (info.problem and info.library):
        found = info.library is not None
        message = f"{info.name}: no chips were found, so it was not started."
        fix = f"To try it anyway: xlaplug doctor {info.name}" if found else ""
        finding = Finding("no-chips", "info", message, fix, info.name)
        return finding, Examination(info.name, info.library, stages(int(found), failed=False))
    # Nobody misses a plugin that is not installed while a better one works.
    outranked = default and info.priority is not None and info.priority < (default.priority or 0)
    needed = info.chips != 0 and not (outranked and info.library is None)
    return _examine(info, replace(request, plugin=info.name, options=()), needed)


def _examine(info: PluginInfo, request: Request, needed: bool) -> tuple[Finding, Examination]:
    if info.problem:
        severity: Severity = "error" if needed else "warning" if info.library else "info"
        chips = (
            f" has {info.chips} chip(s) but" if info.chips and info.origin not in ORIGINS else ""
        )
        message, fix = _split_advice(info.problem, f"Correct it, or set {SELECTOR}.")
        message = f"{info.name}{chips} cannot be used: {message}"
        finding = Finding("plugin-unavailable", severity, message, fix, info.name)
        return finding, Examination(info.name, info.library, stages(0, failed=severity != "info"))

    outcome = request.run("xlaplug.doctor.probe:probe")
    if outcome.error is None:
        finding = Finding("plugin-works", "ok", _success(info, outcome), "", info.name)
        return finding, Examination(info.name, info.library, stages(len(STAGES), failed=False))
    passed, finding_id, failure = _STEPS[outcome.report.get("step", "configure")]
    fallback = "Check its driver, hardware and options; --verbose shows all of the plugin's output."
    message, fix = _split_advice(str(outcome.error), fallback)
    finding = Finding(finding_id, "error", f"{info.name} {failure}: {message}", fix, info.name)
    return finding, Examination(info.name, info.library, stages(passed, failed=True))


def _success(info: PluginInfo, outcome: Outcome) -> str:
    report = outcome.report
    options = ", ".join(f"{name}={value}" for name, value in report["options"].items())
    return (
        f"{info.name} ran a program and gave the right answer (PJRT API {report['api_version']}, "
        f"{report['devices']} device(s){', ' + options if options else ''})."
    )


def _split_advice(text: str, fallback: str) -> tuple[str, str]:
    """Our own errors end with the next step. A plugin's status has none."""
    parts = re.split(r"(?<=\.) +(?=[A-Z])|\n", text.strip())
    if len(parts) == 1 or re.match(r"PJRT_\w+ failed", text) or "\nOptions sent" in text:
        return text.strip(), fallback
    return text.strip().removesuffix(parts[-1]).rstrip(), parts[-1]

"""Starts a plugin in a child, and turns what happens into findings."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

from packaging.version import Version

import xlaplug
from xlaplug._base.isolation.parent import Outcome, error_lines
from xlaplug._base.upstream import Upstream
from xlaplug._discovery.listing import SELECTOR
from xlaplug._discovery.lookup import doctor_command
from xlaplug._discovery.origin import OriginKind
from xlaplug._doctor.causes import JAX_DEVICE_FAILURES, NOT_KNOWN
from xlaplug._doctor.flags import refused_flags
from xlaplug._doctor.inventory import Target
from xlaplug._doctor.pins import BUILT_WITH_JAXLIB
from xlaplug._doctor.report import STAGES, Verdict, stages
from xlaplug.checks import shell
from xlaplug.checks._finding import Finding, Severity
from xlaplug.checks._packages import Package
from xlaplug.errors import DeadlineExceededError, Error
from xlaplug.host import getenv

_PROBE = "xlaplug._doctor.probe:probe"
# For each step of the probe: how many stages precede it, and the id and text of its failure.
_STEPS = {
    "configure": (1, "plugin-misconfigured", "cannot be configured"),
    "load": (1, "load-failed", "does not load"),
    "initialize": (2, "initialize-failed", "does not initialize"),
    "client": (3, "client-failed", "cannot create a client"),
    "program": (4, "program-failed", "cannot run a program"),
    "collective": (4, "collective-failed", "runs on one device, but fails in an all-reduce on all"),
    "teardown": (4, "program-failed", "ran a program, but failed while destroying its client"),
}
# A plugin's class may put its advice in the text of an error, instead of in the hint.
_FOLLOW_MESSAGE = "Correct the problem that the message describes."


def try_plugin(
    target: Target, variables: Mapping[str, str]
) -> tuple[list[Finding], dict[str, Verdict]]:
    info = target.info
    if not target.is_selected and info.chips == 0 and not (info.problem and info.library):
        found = info.library is not None
        message = f"{info.name}: no chips were found, so it was not started."
        fix = f"To try it anyway: {doctor_command(info.name)}" if found else ""
        return [Finding("no-chips", "info", message, fix)], stages(int(found), failed=False)
    if info.problem:
        finding = _unavailable(target, info.problem)
        return [finding], stages(0, failed=finding.severity != "info")
    if reason := target.checkup._reason_not_to_probe:
        message = f"{info.name} was not started, since {reason}."
        return [Finding("probe-skipped", "info", message)], stages(1, failed=False)

    outcome = target.request.run(_PROBE, variables=variables)
    target.probe_report = outcome.report
    if outcome.error is None:
        return list(_success(info.name, outcome.report)), stages(len(STAGES), failed=False)
    # This is never empty, so that the class is also asked about a silent hang.
    target.failure_output = f"{outcome.error._upstream or ''}\n{outcome.log}"
    if outcome.report.get("step") == "collective":
        target.checkup._retry_collective = cache(partial(_works_with, target, variables))
    # If the probe reported no step, it could not even import xlaplug's compiled module.
    passed, finding_id, failure = _STEPS[outcome.report.get("step", "load")]
    findings = list(_failure(target, outcome, outcome.error, finding_id, failure))
    # The flags are meant for the accelerator's XLA, which may be newer than the CPU plugin's.
    if findings[0].id == "flag-refused" and not info.is_accelerator and not target.is_selected:
        message = f"{info.name} was not started, since it does not know all of the flags."
        return [Finding("probe-skipped", "info", message)], stages(1, failed=False)
    return findings, stages(passed, failed=True)


def _works_with(target: Target, variables: Mapping[str, str], /, **changes: str) -> bool:
    outcome = target.request.run(_PROBE, variables={**variables, **changes})
    return outcome.error is None and "bytes" in outcome.report.get("collective", {})


def _unavailable(target: Target, error: Error) -> Finding:
    info = target.info
    severity: Severity = "error" if target.checkup.needed else "warning" if info.library else "info"
    has_chips = info.chips and not info.origin.is_variable and severity != "info"
    chips = f" has {info.chips} chip(s) but" if has_chips else ""
    summary, requirement = error.summary, error.requirement
    if _is_text_only(error) and (match := Upstream.PIP_INSTALL.search(summary)):
        summary, requirement = summary[: match.start()] or summary, match[1]
    message = f"{info.name}{chips} cannot be used: {summary}"
    if severity == "info":
        return Finding("plugin-unavailable", severity, message)
    is_from_variable = info.origin.kind in (OriginKind.VARIABLE, OriginKind.SELECTOR)
    variables = [error.variable, info.library_origin, *[info.origin.name] * is_from_variable]
    explains = JAX_DEVICE_FAILURES if target.is_accelerator else ()
    finding = Finding("plugin-unavailable", severity, message, explains=explains)
    if requirement:
        command = target.checkup.installer().install(requirement)
        return replace(finding, fix="Install it.", command=command)
    fix = error.hint or f"{_FOLLOW_MESSAGE} To use another plugin, set {SELECTOR}."
    return _with_unset_command(replace(finding, fix=fix), variables)


def _is_text_only(error: Error) -> bool:
    """A third party's class may raise an error without fields, as all did in the first release."""
    return not (error.hint or error.variable or error.requirement or error.options)


def _with_unset_command(finding: Finding, variables: list[str | None]) -> Finding:
    """Add the command that unsets the first of the variables that is set, if any is."""
    name = next((name for name in variables if name and getenv(name)), None)
    return replace(finding, command=shell.unset(name), _about=[name]) if name else finding


def _success(name: str, report: Mapping[str, Any]) -> Iterator[Finding]:
    details = [f"PJRT API {report['api_version']}", f"{report['devices']} device(s)"]
    details += [f"{option}={value}" for option, value in report["options"].items()]
    message = f"{name} ran a program and gave the right answer ({', '.join(details)})."
    yield Finding("plugin-works", "ok", message)
    result = report.get("collective", {})
    if "unsupported" in result:
        message = f"{name} has no all-reduce: {result['unsupported']}"
        yield Finding("no-collectives", "info", message)
    elif result:
        yield Finding(
            "collective-works",
            "ok",
            f"{name} summed {result['bytes'] >> 20} MiB across {report['devices']} devices "
            f"correctly, at a bus bandwidth of {result['bytes_per_second'] / 1e9:.3g} GB/s.",
        )


def _failure(
    target: Target, outcome: Outcome, error: Error, finding_id: str, failure: str
) -> Iterator[Finding]:
    name, report, upstream_text = target.info.name, outcome.report, error._upstream or ""
    variables = dict.fromkeys(x for plugin in target.classes for x in plugin.flag_variables)
    if outcome.died or error.variable in variables:
        yield from refused_flags(variables, upstream_text, name, target.checkup.library)
    caller = f"xlaplug {xlaplug.__version__}"
    yield from api_mismatch(upstream_text, target, caller, report.get("own_api_version"))

    fallback = f"{NOT_KNOWN} --verbose shows all of the plugin's output."
    message, hint = error.summary, error.hint
    is_unknown = not hint
    if outcome.died or isinstance(error, DeadlineExceededError):
        hint, is_unknown = f"{NOT_KNOWN} {hint}", True
        failure += f", in or just after {report['function']}" if "function" in report else ""
    elif logged := [line for line in error_lines(outcome.log) if line not in upstream_text]:
        message += f"\nIt logged: {logged[0]}"
    if finding_id == "plugin-misconfigured" and not outcome.died:
        fallback, is_unknown = _FOLLOW_MESSAGE, False
    message, fix = f"{name} {failure}: {message}", hint or fallback
    stops_jax = target.is_accelerator and finding_id != "collective-failed"
    explains = JAX_DEVICE_FAILURES if stops_jax else ()
    finding = Finding(finding_id, "error", message, fix, explains=explains)
    if is_unknown:
        finding = replace(finding, _cause_is_known=False)
    if finding_id == "plugin-misconfigured":
        text = error.summary if _is_text_only(error) else upstream_text
        variables_at_fault = [error.variable, *Upstream.VARIABLE_NAME.find_all(text)]
        # A variable of flags holds other settings too, so it is never unset as a whole.
        finding = _with_unset_command(
            finding, [x for x in variables_at_fault if x not in variables]
        )
    yield finding


def api_mismatch(
    upstream_text: str, target: Target, caller: Package | str, caller_version: str | None = None
) -> Iterator[Finding]:
    """Only an error proves a mismatch, since different minor versions usually work together."""
    if not (refusal := Upstream.API_MISMATCH.search(upstream_text)):
        return
    checkup, plugin_version = target.checkup, target.probe_report.get("api_version")
    reported = Upstream.FRAMEWORK_API_VERSION.search(upstream_text)
    caller_version = caller_version or (reported and reported[1])
    owner = checkup._packages.owner_of(checkup.library) if checkup.library else None
    names = [package.name for package in (owner, caller) if isinstance(package, Package)]
    fix = "Install versions of both that were released at about the same time."
    # A vendor's plugin trails the frameworks, so upgrading both would leave it behind again.
    if owner and plugin_version and caller_version and not BUILT_WITH_JAXLIB.fullmatch(owner.name):
        is_older = Version(plugin_version) < Version(caller_version)
        names = names[:1] if is_older else names[1:]
        fix = f"Use releases that {owner.name}'s makers list together, or upgrade the older one."
    names += ["jax"] * ("jaxlib" in names)
    yield Finding(
        "api-mismatch",
        "error",
        f"{owner or checkup.library} implements PJRT API {plugin_version or '(unknown)'}, "
        f"and {caller} calls it with {caller_version or 'a different version'}"
        + (f". They disagree on the size of {refusal[1]}." if refusal[1] else "."),
        fix,
        command=checkup.installer(owner).install(*names, upgrade=True) if names else "",
        explains=("initialize-failed", "client-failed", "program-failed", *JAX_DEVICE_FAILURES),
    )

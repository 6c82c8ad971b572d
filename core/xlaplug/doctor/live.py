"""Starts a plugin in a child, and turns what happens into findings."""

from collections.abc import Iterator, Mapping

import xlaplug
from xlaplug.checks import shell
from xlaplug.checks.finding import Finding, Severity
from xlaplug.doctor.api_mismatch import api_mismatch
from xlaplug.doctor.causes import ON_JAX
from xlaplug.doctor.flags import refused_flags
from xlaplug.doctor.report import STAGES, Verdict, stages
from xlaplug.doctor.subjects import Subject
from xlaplug.errors import DeadlineExceededError, Error
from xlaplug.host import getenv
from xlaplug.isolation.parent import Outcome, error_lines
from xlaplug.plugins.listing import SELECTOR
from xlaplug.plugins.origin import OriginKind
from xlaplug.upstream import Upstream

# For each step of the probe: the stages passed before it, its finding, and what did not happen.
_STEPS = {
    "configure": (1, "plugin-misconfigured", "cannot be configured"),
    "load": (1, "load-failed", "does not load"),
    "initialize": (2, "initialize-failed", "does not initialize"),
    "client": (3, "client-failed", "cannot make a client"),
    "program": (4, "program-failed", "cannot run a program"),
    "collective": (4, "collective-failed", "runs on one device, but fails in an all-reduce on all"),
    "teardown": (4, "program-failed", "ran a program, but failed as its client was destroyed"),
}


def try_plugin(
    subject: Subject, variables: Mapping[str, str]
) -> tuple[list[Finding], dict[str, Verdict]]:
    info = subject.info
    if not subject.is_wanted and info.chips == 0 and not (info.problem and info.library):
        found = info.library is not None
        message = f"{info.name}: no chips were found, so it was not started."
        fix = f"To try it anyway: xlaplug doctor {info.name}" if found else ""
        return [Finding("no-chips", "info", message, fix)], stages(int(found), failed=False)
    if info.problem:
        finding = _unavailable(subject, info.problem)
        return [finding], stages(0, failed=finding.severity != "info")
    if reason := subject.checkup._reason_not_to_probe:
        message = f"{info.name} was not started, since {reason}."
        return [Finding("probe-skipped", "info", message)], stages(1, failed=False)

    outcome = subject.request.run("xlaplug.doctor.probe:probe", variables=variables)
    subject.probed = outcome.report
    if outcome.error is None:
        return [_success(subject), *_collective(subject)], stages(len(STAGES), failed=False)
    findings = list(_failure(subject, outcome, outcome.error))
    # Flags are for the accelerator's XLA, which may be newer than that of the spare plugin.
    if findings[0].id == "flag-refused" and not info.is_accelerator and not subject.is_wanted:
        message = f"{info.name} was not started, since it does not know all of the flags."
        return [Finding("probe-skipped", "info", message)], stages(1, failed=False)
    return findings, stages(_step_of(outcome)[0], failed=True)


def _unavailable(subject: Subject, error: Error) -> Finding:
    info = subject.info
    severity: Severity = (
        "error" if subject.checkup.needed else "warning" if info.library else "info"
    )
    has_chips = info.chips and not info.origin.is_variable and severity != "info"
    chips = f" has {info.chips} chip(s) but" if has_chips else ""
    summary, requirement = error.summary, error.requirement
    if _is_text_only(error) and (match := Upstream.PIP_INSTALL.search(summary)):
        summary, requirement = summary[: match.start()] or summary, match[1]
    message = f"{info.name}{chips} cannot be used: {summary}"
    if severity == "info":
        return Finding("plugin-unavailable", severity, message)
    is_from_variable = info.origin.kind in (OriginKind.VARIABLE, OriginKind.SELECTOR)
    at_fault = _first_set(
        error.variable, info.library_origin, info.origin.name if is_from_variable else None
    )
    fix = error.hint or f"Correct it, or set {SELECTOR}."
    command = shell.unset(*at_fault) if at_fault else ""
    if requirement:
        fix, command = "Install it.", subject.checkup.installer().install(requirement)
    explains = ON_JAX if subject.is_accelerator else ()
    return Finding(
        "plugin-unavailable",
        severity,
        message,
        fix,
        command=command,
        explains=explains,
        _about=at_fault,
    )


def _is_text_only(error: Error) -> bool:
    """A third party's class may raise an error without fields, as all did in the first release."""
    return not (error.hint or error.variable or error.requirement or error.options)


def _first_set(*variables: str | None) -> list[str]:
    """Return the first of the variables that is set, as a list, or an empty list."""
    return [name for name in variables if name and getenv(name)][:1]


def _success(subject: Subject) -> Finding:
    report = subject.probed
    options = ", ".join(f"{name}={value}" for name, value in report["options"].items())
    return Finding(
        "plugin-works",
        "ok",
        f"{subject.info.name} ran a program and gave the right answer (PJRT API "
        f"{report['api_version']}, {report['devices']} device(s){options and ', '}{options}).",
    )


def _collective(subject: Subject) -> Iterator[Finding]:
    name, result = subject.info.name, subject.probed.get("collective", {})
    if "unsupported" in result:
        yield Finding(
            "no-collectives", "info", f"{name} has no all-reduce: {result['unsupported']}"
        )
    elif result:
        yield Finding(
            "collective-works",
            "ok",
            f"{name} summed {result['bytes'] >> 20} MiB across {subject.probed['devices']} devices "
            f"correctly, at a bus bandwidth of {result['bytes_per_second'] / 1e9:.3g} GB/s.",
        )


def _step_of(outcome: Outcome) -> tuple[int, str, str]:
    # Without a step, not even xlaplug's own compiled module loaded.
    return _STEPS[outcome.report.get("step", "load")]


def _failure(subject: Subject, outcome: Outcome, error: Error) -> Iterator[Finding]:
    name, report, said = subject.info.name, outcome.report, error._upstream or ""
    _, finding_id, failure = _step_of(outcome)
    variables = dict.fromkeys(x for guard in subject.guards for x in guard.flag_variables)
    if outcome.died or error.variable in variables:
        yield from refused_flags(variables, said, name)
    caller = f"xlaplug {xlaplug.__version__}"
    yield from api_mismatch(said, subject, caller, report.get("own_api_version"))

    fallback = "Check its driver, hardware and options; --verbose shows all of the plugin's output."
    message = error.summary
    if outcome.died or isinstance(error, DeadlineExceededError):
        failure += f", in or just after {report['function']}" if "function" in report else ""
    elif logged := [line for line in error_lines(outcome.log) if line not in said]:
        message += f"\nIt logged: {logged[0]}"
    named = Upstream.VARIABLE_NAME.find_all(error.summary) if _is_text_only(error) else []
    at_fault = _first_set(error.variable, *named)
    yield Finding(
        finding_id,
        "error",
        f"{name} {failure}: {message}",
        error.hint or fallback,
        command=shell.unset(*at_fault) if at_fault and finding_id == "plugin-misconfigured" else "",
        explains=ON_JAX if subject.is_accelerator and finding_id != "collective-failed" else (),
        _about=at_fault,
    )

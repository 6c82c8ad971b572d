"""The doctor's entry point. It starts a child that examines the machine, and sorts the findings."""

import signal
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial

from xlaplug import host
from xlaplug._base.isolation.parent import describe_status, run_isolated
from xlaplug._base.log import logger
from xlaplug._discovery.request import Request
from xlaplug._doctor.causes import group_by_cause
from xlaplug._doctor.fixes.ordering import without_contrary_commands
from xlaplug._doctor.job import without_launcher_warning
from xlaplug._doctor.redaction import redacted
from xlaplug._doctor.report import Diagnosis, Examination, Repair
from xlaplug.checks._finding import Finding
from xlaplug.checks._interpreter import Interpreter, interpreter_at, own_interpreter
from xlaplug.errors import Error


def diagnose(
    request: Request,
    *,
    python: str | None = None,
    distributed: bool = False,
    on_step: Callable[[str], None],
) -> Diagnosis:
    host.sysroot()  # A wrong XLAPLUG_SYSROOT is a usage error, not a finding.
    try:
        interpreter = (
            own_interpreter() if python is None else interpreter_at(python, request.timeout)
        )
    except Error as error:
        finding = Finding("python-unusable", "error", error.summary, error.hint or "")
        return redacted(Diagnosis([finding]))
    examine = partial(_examine, request, interpreter, on_step)
    if distributed:
        from xlaplug._doctor.agreement import across_ranks

        on_step("waiting for the other ranks")
        diagnosis = across_ranks(examine, request.timeout or 120)
    else:
        with without_launcher_warning():
            diagnosis = examine(False)
    diagnosis = replace(diagnosis, findings=group_by_cause(diagnosis.findings))
    return redacted(without_contrary_commands(diagnosis))


def _examine(
    request: Request, python: Interpreter, on_step: Callable[[str], None], has_joined: bool
) -> Diagnosis:
    """Start the child again, without that check, each time that a check ends the child."""
    crashed: dict[str, str] = {}
    arguments = {"request": asdict(request), "python": asdict(python), "has_joined": has_joined}
    while True:
        outcome = run_isolated(
            "xlaplug._doctor.examiner:examine",
            {**arguments, "crashed": crashed},
            timeout=None,
            verbose=request.verbose,
            on_report=lambda report: on_step(report.get("step", "starting")),
        )
        if fields := outcome.report.get("diagnosis"):
            fields["findings"] = [Finding(**finding) for finding in fields["findings"]]
            fields["plugins"] = [Examination(**plugin) for plugin in fields["plugins"]]
            fields["repairs"] = {text: Repair(**x) for text, x in fields["repairs"].items()}
            return Diagnosis(**fields)

        step = outcome.report.get("step", "starting")
        problem = outcome.error.summary if outcome.error else "it gave no report."
        if outcome.status == -signal.SIGALRM:
            problem = "it gave no answer in time."
        elif outcome.died and outcome.status is not None:
            problem = f"it {describe_status(outcome.status)}."
        if not outcome.report.get("is_check") or step in crashed:
            fix = "Run again with --verbose, which may name the package to reinstall."
            message = f"The doctor could not finish {step}: {problem}"
            return Diagnosis([Finding("check-crashed", "error", message, fix)])
        logger.debug("The doctor starts again without %s, because %s", step, problem)
        crashed[step] = problem

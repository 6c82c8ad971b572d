"""Runs the suite. After a crash or a hang, a new child process continues with the next rule."""

import os
import signal
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from xlaplug._base.isolation.parent import Outcome, describe_status, fatal_lines
from xlaplug._base.log import logger
from xlaplug._discovery.request import Request
from xlaplug.conformance import _known, _readiness
from xlaplug.conformance._operators.names import is_operation
from xlaplug.conformance._registry import Needs, Rule, all_rules
from xlaplug.conformance._stopwatch import Overdue, Stopwatch

DEFAULT_TIMEOUT = 10.0
_MAX_HANGS = 3
# For each start-up stage: the rule that reports its failure, and why other rules are skipped.
_STAGES = {
    Needs.TABLE: ("table-1", "the library does not load"),
    Needs.INITIALIZED: ("table-8", "the plugin does not initialize"),
    Needs.CLIENT: ("client-1", "there is no client"),
}
STARTUP_RULES = [name for name, _ in _STAGES.values()]


class _Run:
    def __init__(self, request: Request, rules: Sequence[Rule]) -> None:
        self.request, self.rules = request, rules
        self.verdicts: dict[str, tuple[str, str]] = {}
        self.facts: dict[str, Any] = {}
        self.implemented: dict[str, bool] = {}
        self.hangs: Counter[str] = Counter()

    @property
    def pending(self) -> list[Rule]:
        return [rule for rule in self.rules if rule.name not in self.verdicts]

    def start_child(self, stopwatch_file: Path, on_step: Callable[[str], None]) -> None:
        stopwatch_file.unlink(missing_ok=True)
        stopwatch, hang = Stopwatch(stopwatch_file), None

        def on_report(report: Mapping[str, Any]) -> None:
            nonlocal hang
            if not hang and (hang := stopwatch.overdue()):
                with suppress(ProcessLookupError):
                    os.kill(hang.pid, signal.SIGKILL)
            done = len(self.verdicts) + sum(rule.name in report for rule in self.pending)
            current = report.get("running") or "the plugin"
            on_step(f"checking {current}, {done} of {len(self.rules)} done")

        logger.debug("Starting a process to run the %d remaining rules.", len(self.pending))
        outcome = replace(self.request, timeout=None).run(
            "xlaplug.conformance._worker:run_rules",
            on_report=on_report,
            names=[rule.name for rule in self.pending],
            seconds=self.request.timeout or DEFAULT_TIMEOUT,
            stopwatch_file=str(stopwatch_file),
            disabled={
                name: f"The rule needs PJRT_{name}, which has hung {count} times."
                for name, count in self.hangs.items()
                # Each new process must create a client before it can run any rule.
                if name not in ("", "Client_Create") and count >= _MAX_HANGS
            },
        )
        self._record(outcome, stopwatch.function, hang)

    def _record(self, outcome: Outcome, function: str, hang: Overdue | None) -> None:
        report = outcome.report
        self.facts |= report
        self.verdicts |= {x.name: tuple(report[x.name]) for x in self.pending if x.name in report}
        for name, works in report.get("implemented", {}).items():
            self.implemented[name] = works or self.implemented.get(name, False)
        if report.get("failed_stage"):
            self._fail_stage(*report["failed_stage"])
        if outcome.error is None:
            return
        crash = _describe_crash(outcome, function, hang)
        if report.get("stage"):
            self._fail_stage(report["stage"], "fail", crash)
        elif report.get("running") and outcome.died:
            self.verdicts[report["running"]] = "fail", crash
            self.hangs[function] += hang is not None
        elif outcome.died and (done := [x for x in self.rules if x.needs and x.name in report]):
            self.verdicts[done[-1].name] = "fail", f"After the rule had ended: {crash}"
        else:
            raise outcome.error

    def _fail_stage(self, stage: int, verdict: str, reason: str) -> None:
        """Skip the rules that need this stage. Its own rule gets the verdict, even unselected."""
        name, consequence = _STAGES[Needs(stage)]
        logger.debug("Skipping the rules that depend on %s. %s", name, reason)
        for rule in self.pending:
            if rule.needs >= stage:
                self.verdicts[rule.name] = "unsupported", f"Not run: {consequence}."
        self.verdicts[name] = verdict, reason


def run_suite(
    request: Request,
    rules: Sequence[Rule],
    known: Mapping[str, str],
    on_step: Callable[[str], None] = lambda _: None,
) -> dict[str, Any]:
    """Return the report of `xlaplug check`. `known` adds to the plugin's own known failures."""
    given = {name: reason for key, reason in known.items() for name in _known.read_key(key)}
    run = _Run(request, rules)
    with tempfile.TemporaryDirectory(prefix="xlaplug-check-") as folder:
        while run.pending:
            run.start_child(Path(folder, "stopwatch"), on_step)
    # Reading an operation's name would import jaxlib, and no rule needs it.
    own = {key: reason for key, reason in run.facts["known"].items() if not is_operation(key)}
    known = _known.of_plugin(run.facts["plugin"], own) | given
    results = [
        {
            "rule": rule.name,
            "statement": rule.statement,
            "verdict": run.verdicts[rule.name][0],
            "message": run.verdicts[rule.name][1] or rule.statement,
            "known": known.get(rule.name),
        }
        for rule in all_rules()
        if rule.name in run.verdicts
    ]
    verdicts = {name: verdict for name, (verdict, _) in run.verdicts.items()}
    return {
        **{name: run.facts.get(name) for name in ("plugin", "library", "api_version")},
        "results": results,
        "readiness": _readiness.assess(run.implemented, verdicts, run.facts.get("device_count")),
    }


def _describe_crash(outcome: Outcome, function: str, hang: Overdue | None) -> str:
    place = f" in PJRT_{function}" if function else ""
    if hang:
        seconds = hang.seconds
        return f"The plugin hung{place} for {seconds:g} s. If it is only slow, raise --timeout."
    if not outcome.died or outcome.status is None:
        return str(outcome.error)
    fatal = " ".join(fatal_lines(outcome.log))[:500]
    return f"The process {describe_status(outcome.status)}{place}. {fatal}".strip()

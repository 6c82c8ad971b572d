"""Runs one check at a time, and turns a check that raises, crashes or hangs into a finding."""

import signal
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

from xlaplug._base.isolation.child import Report
from xlaplug._base.log import logger
from xlaplug.checks._finding import Finding


@contextmanager
def time_limit(timeout: float | None) -> Iterator[None]:
    """End this process if the block hangs. Children that the block starts time out first."""
    signal.setitimer(signal.ITIMER_REAL, 2 * timeout + 2 if timeout else 0)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


@dataclass
class CheckRunner:
    """`crashed` maps each step that ended an earlier child process to how that process ended."""

    report: Report
    crashed: Mapping[str, str]
    timeout: float | None

    def run(
        self, step: str, check: Callable[[], Iterable[Finding]], plugin: str | None = None
    ) -> list[Finding]:
        findings = []
        if not (problem := self.crashed.get(step)):
            logger.debug("The doctor is %s.", step)
            self.report(step=step, is_check=True)
            try:
                with time_limit(self.timeout):
                    result = check()
                    for finding in [result] if isinstance(result, Finding) else result or ():
                        if not isinstance(finding, Finding):
                            raise TypeError(f"it gave a {type(finding).__name__}, not a Finding")
                        findings.append(replace(finding, plugin=plugin))
            except (Exception, SystemExit) as failure:
                problem = f"it raised {type(failure).__name__}: {failure}"
            self.report(is_check=False)
        if problem:
            author = f"the author of the plugin {plugin}" if plugin else "xlaplug's maintainers"
            message = f"The doctor could not finish {step}: {problem}"
            fix = f"Report that to {author}."
            findings.append(Finding("check-crashed", "warning", message, fix, plugin=plugin))
        return findings

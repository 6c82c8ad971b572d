"""Finds out which backend JAX really picks, and the reason if that is not the accelerator."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from xlaplug._base.log import logger
from xlaplug._base.upstream import Upstream
from xlaplug._doctor.frameworks import diagnosis, jax_libraries, jax_platforms
from xlaplug._doctor.frameworks.child import FrameworkChild
from xlaplug._doctor.frameworks.failure import MAX_QUOTED, Cause, Failure
from xlaplug._doctor.frameworks.owners import Owners
from xlaplug._doctor.inventory import Inventory
from xlaplug._doctor.settings import PLATFORM_VARIABLES
from xlaplug.checks import shell
from xlaplug.checks._finding import Finding
from xlaplug.host import getenv

_SEE_OUTPUT = diagnosis.see_output("import jax; jax.devices()")


class JaxProbe:
    name, package = "JAX", "jaxlib"

    def __init__(
        self, inventory: Inventory, variables: Mapping[str, str], stack: ExitStack
    ) -> None:
        self._inventory, self._owners = inventory, Owners(inventory)
        request = jax_libraries.request_for(inventory.packages)
        self.child = FrameworkChild(inventory, variables, stack, request)

    def release(self, *, may_use_chips: bool) -> None:
        self.child.release(may_use_chips=may_use_chips)

    def findings(self, accelerators: list[str]) -> Iterator[Finding]:
        """`accelerators` are the plugins that have chips."""
        answers = self.child.answers
        logger.debug("JAX picks the backend %s.", answers.get("backend"))
        if not answers.get("finished"):
            yield from self._failed(accelerators)
        elif "backend" in answers:
            finding = _backend_finding(answers, self.child.log, accelerators)
            finding = replace(finding, _about=accelerators, _jax_output=finding._jax_output or "")
            yield from self._with_registration(finding)
            yield from jax_libraries.library_findings(self.child)
        yield from diagnosis.survived_faults(self.child, "jax")

    def _failed(self, accelerators: list[str]) -> Iterator[Finding]:
        child, failure = self.child, self.child.failure()
        yield from diagnosis.flag_findings(child, "jaxlib", "jax-failed")
        step, platforms = child.answers.get("step", "start-up"), []
        fix = diagnosis.see_output(step) if step.startswith("import") else _SEE_OUTPUT
        causes = diagnosis.causes_of_failed_start(child, failure)
        if step == "jax.devices()":
            if "failure" in child.answers:
                text = "\n".join([failure.summary, *_logged_errors(child.log)])
                failure = replace(failure, summary=text, output=text)
            causes = self._backend_causes(failure, accelerators) or causes
            if variable := jax_platforms.platform_variable():
                step += f", where {variable} is {getenv(variable)!r}"
                platforms = jax_platforms.asked_platforms(self._inventory)
        message = f"JAX fails at {step}: {failure.summary}"
        if "version" in child.answers:
            finding = Finding("jax-failed", "error", message, fix, _about=platforms)
        else:
            finding = Finding("jax-import-failed", "error", message, fix)
        yield from diagnosis.explained(finding, failure, causes, self._owners)

    def _backend_causes(self, failure: Failure, accelerators: list[str]) -> list[Cause]:
        known = self.child.answers.get("known", ())
        causes = list(jax_platforms.platform_causes(failure, known, accelerators, self._inventory))
        if any(cause.is_certain for cause in causes):
            return causes
        # A backend is unknown to JAX if its plugin's registration raised.
        is_unknown = Upstream.BACKEND_UNKNOWN.search(failure.text)
        return (self._registration()[1] if is_unknown else []) or causes

    def _registration(self) -> tuple[Failure | None, list[Cause]]:
        """Return the first exception that a plugin raised as it registered, and its causes."""
        log = self.child.log
        failures = self.child.logged_failures()
        if not failures and (logged := Upstream.PLUGIN_REGISTRATION_FAILED.search(log)):
            text = " ".join(_logged_errors(logged[0])[-1:])
            failures = [Failure(text, text, log, logged[0])]
        for failure in failures:
            if causes := diagnosis.causes_of(failure, self._owners):
                return failure, causes
        return None, []

    def _with_registration(self, finding: Finding) -> Iterator[Finding]:
        failure, causes = None, list[Cause]()
        if self.child.answers["backend"] == "cpu" and finding.id != "jax-forced-to-cpu":
            failure, causes = self._registration()
        # Without chips, a plugin may well lack its driver's libraries.
        if not failure or (causes[0].id and not finding._is_fault):
            yield finding
            return
        if not finding._is_fault:
            message = f"JAX picks cpu, and a plugin could not register: {failure.summary}"
            finding = replace(finding, id="jax-not-on-accelerator", message=message)
        finding = replace(finding, severity="warning")
        yield from diagnosis.explained(finding, failure, causes, self._owners)


def _backend_finding(answers: dict[str, Any], log: str, accelerators: Sequence[str]) -> Finding:
    picked = "JAX {version} picks {backend}, with {devices} device(s)".format_map(answers)
    if answers["backend"] != "cpu":
        return Finding("jax-backend", "ok", f"{picked}: {answers['kind']}.")
    if not accelerators:
        return Finding("jax-backend", "ok", f"{picked}.")

    not_picked = f"{picked}, and not {' or '.join(accelerators)}"
    if forcing := [x for x in PLATFORM_VARIABLES if (getenv(x) or "").lower().startswith("cpu")]:
        message = f"{not_picked}, because {forcing[0]} is {getenv(forcing[0])!r}."
        command = shell.unset(*forcing)
        return Finding("jax-forced-to-cpu", "warning", message, "Let JAX choose.", command=command)
    reasons = [
        error[:MAX_QUOTED] for name, error in answers["errors"].items() if name in accelerators
    ]
    reasons += _logged_errors(log) or Upstream.JAX_FALLBACK.find_all(log)[:1]
    if reasons:
        message = f"{not_picked}: {reasons[0]}"
        return Finding(
            "jax-not-on-accelerator", "warning", message, _SEE_OUTPUT, _jax_output=reasons[0]
        )
    if getenv("XLAPLUG_SYSROOT"):
        message = f"{not_picked}: JAX does not read XLAPLUG_SYSROOT."
        return Finding("jax-not-on-accelerator", "info", message)
    message, fix = f"{not_picked}, which it did not try.", "To use it, select it by name:"
    command = shell.export("JAX_PLATFORMS", accelerators[0])
    return Finding("jax-not-on-accelerator", "info", message, fix, command=command)


def _logged_errors(log: str) -> list[str]:
    lines = Upstream.PYTHON_EXCEPTION.find_all(log)
    return [line[:MAX_QUOTED] for line in dict.fromkeys(lines)][:3]

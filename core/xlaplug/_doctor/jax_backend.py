"""Finds out which backend JAX really picks, and the reason if that is not the accelerator."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from xlaplug._base import escaping
from xlaplug._base.isolation.parent import describe_status, fatal_lines, read_answers, read_tail
from xlaplug._base.log import logger
from xlaplug._base.upstream import Upstream
from xlaplug._doctor import jax_script
from xlaplug._doctor.flags import refused_flags
from xlaplug._doctor.inventory import Inventory
from xlaplug._doctor.settings import PLATFORM_VARIABLES
from xlaplug.checks import shell
from xlaplug.checks._finding import Finding
from xlaplug.checks._interpreter import script_command
from xlaplug.host import getenv

_MAX_QUOTED = 600
_SEE_OUTPUT = "Run `python -c 'import jax; jax.devices()'` to see all of its output."
# The cache would leave files, and our debug lines would be taken for JAX's last output.
_JAX_VARIABLES = {"JAX_ENABLE_COMPILATION_CACHE": "false", "XLAPLUG_DEBUG": "0"}


class JaxProbe:
    """Starts importing JAX at once, since that takes longer than all the other checks."""

    def __init__(
        self, inventory: Inventory, variables: Mapping[str, str], stack: ExitStack
    ) -> None:
        self._inventory = inventory
        self._answers = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._log = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        command = script_command(inventory.python.executable, jax_script)
        self._process = subprocess.Popen(
            [*command, str(self._answers.fileno())],
            env={**os.environ, **variables, **_JAX_VARIABLES},
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=self._log,
            pass_fds=[self._answers.fileno()],
            bufsize=0,
        )
        stack.enter_context(self._process)
        stack.callback(self._process.kill)

    def release(self, *, may_start_backends: bool) -> None:
        assert self._process.stdin
        with suppress(OSError, ValueError), self._process.stdin as pipe:
            pipe.write(b"\n" if may_start_backends else b"")

    def findings(self, accelerators: Sequence[str]) -> Iterator[Finding]:
        """`accelerators` are the plugins that have chips."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(self._inventory.request.timeout)
        answers, log = read_answers(self._answers), read_tail(self._log)
        logger.debug("JAX picks the backend %s.", answers.get("backend"))
        if self._inventory.request.verbose:
            sys.stderr.write(log)
        if not answers.get("finished"):
            yield from self._failed(answers, log)
        elif "backend" in answers:
            finding = _backend_finding(answers, log, accelerators)
            yield replace(finding, _about=accelerators, _jax_output=finding._jax_output or "")

    def _failed(self, answers: dict[str, Any], log: str) -> Iterator[Finding]:
        status = self._process.returncode
        last_output = " ".join(fatal_lines(log) or log.strip().splitlines()[-1:])
        output = last_output[:_MAX_QUOTED]
        if raised := Upstream.BACKTRACE.remove_from(answers.get("raised", "")).strip():
            # JAX only logs an exception from a plugin's registration, which is often the cause.
            failure = output = "\n".join([raised[:_MAX_QUOTED], *_logged_errors(log)])
        elif status is None:
            failure = f"no answer within {self._inventory.request.timeout:g} s"
        else:
            failure = f"it {describe_status(status)}" + (output and f": {output}")
        yield from refused_flags(["XLA_FLAGS"], "" if raised else last_output, "jaxlib")

        fix, command = _SEE_OUTPUT, ""
        variable = next(filter(getenv, PLATFORM_VARIABLES), None)
        step = answers.get("step", "start-up")
        platforms = []
        if variable and step == "jax.devices()":
            platforms = [name.strip() for name in os.environ[variable].lower().split(",")]
            step += f", where {variable} is {getenv(variable)!r}"
            fix = "If you do not need that platform, let JAX choose:"
            command = shell.unset(variable)
        message = f"JAX fails at {step}: {failure}"
        if "version" in answers:
            finding = Finding("jax-failed", "error", message, fix, command=command)
        else:
            finding = self._import_failed(message, answers.get("origin"), log)
        died = not raised and (status is None or status < 0)
        yield replace(finding, _about=platforms, _jax_output=output, _jax_died=died)

    def _import_failed(self, message: str, origin: str | None, log: str) -> Finding:
        packages, installer = self._inventory.packages, self._inventory.installer()
        own = [package for package in packages if package.name in ("jax", "jaxlib")]
        fix = "Reinstall JAX, unless the error names another package."
        command = installer.reinstall(*own)
        is_installed = origin and packages.owner_of(Path(origin))
        if origin and not is_installed and not origin.endswith("__init__.py"):
            message += f"\n`import jax` loads {origin}, which hides the package."
            fix = "Rename that file."
            command = escaping.join("mv", "-n", origin, f"{origin[:-3]}_.py")
        elif Upstream.BUILT_FOR_NUMPY_1.search(log):
            numpy = packages.get("numpy")
            message += f"\n{own[-1]} was built for NumPy 1, but {numpy} is installed."
            fix, command = "Upgrade JAX, or go back to NumPy 1:", installer.install("numpy<2")
        return Finding("jax-import-failed", "error", message, fix, command=command)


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
        error[:_MAX_QUOTED] for name, error in answers["errors"].items() if name in accelerators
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
    return [line[:_MAX_QUOTED] for line in dict.fromkeys(lines)][:3]

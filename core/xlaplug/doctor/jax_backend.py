"""Which backend JAX really picks, and why if that is not the accelerator."""

import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from xlaplug.checks import shell
from xlaplug.checks.finding import Finding
from xlaplug.checks.interpreter import script_command
from xlaplug.doctor import jax_script
from xlaplug.doctor.flags import refused_flags
from xlaplug.doctor.inventory import Inventory
from xlaplug.doctor.settings import CHOOSERS
from xlaplug.host import getenv
from xlaplug.isolation.parent import describe_status, fatal_lines, read_answers, read_tail
from xlaplug.log import logger
from xlaplug.upstream import Upstream

_LIMIT = 600
_LOGGED = ("version", "step", "backend", "devices")
# The cache would leave files, and our debug lines would be taken for JAX's last output.
_JAX_VARIABLES = {"JAX_ENABLE_COMPILATION_CACHE": "false", "XLAPLUG_DEBUG": "0"}


class JaxProbe:
    """Starts importing JAX at once, since that takes longer than all the other checks."""

    def __init__(
        self, inventory: Inventory, variables: Mapping[str, str], stack: ExitStack
    ) -> None:
        self._packages, self._installer = inventory.packages, inventory.installer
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

    def findings(
        self, accelerators: Sequence[str], timeout: float | None, verbose: bool
    ) -> Iterator[Finding]:
        """`accelerators` are the plugins that have chips."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout)
        answers, log = read_answers(self._answers), read_tail(self._log)
        logger.debug("JAX answered %s.", {k: v for k, v in answers.items() if k in _LOGGED})
        if verbose:
            sys.stderr.write(log)
        if not answers.get("finished"):
            yield from self._failed(answers, log, timeout)
        elif "backend" in answers:
            finding = _chosen(answers, log, accelerators)
            yield replace(finding, _about=accelerators, _jax_output=finding._jax_output or "")

    def _failed(
        self, answers: dict[str, Any], log: str, timeout: float | None
    ) -> Iterator[Finding]:
        status = self._process.returncode
        last_words = " ".join(fatal_lines(log) or log.strip().splitlines()[-1:])
        said = last_words[:_LIMIT]
        if raised := answers.get("raised"):
            # What a plugin raised as it registered is only logged, and is often the real cause.
            failure = said = "\n".join([raised[:_LIMIT], *_logged_errors(log)])
        elif status is None:
            failure = f"no answer within {timeout:g} s"
        else:
            failure = f"it {describe_status(status)}" + (said and f": {said}")
        yield from refused_flags(["XLA_FLAGS"], last_words if not raised else "", "jaxlib")

        fix, command = "Run `python -c 'import jax; jax.devices()'` for all of its output.", ""
        chooser = next(filter(getenv, CHOOSERS), None)
        step = answers.get("step", "its start")
        platforms = []
        if chooser and step == "jax.devices()":
            platforms = [name.strip() for name in os.environ[chooser].lower().split(",")]
            step += f", where {chooser} is {getenv(chooser)!r}"
            fix, command = (
                "If you can do without that platform, let JAX choose:",
                shell.unset(chooser),
            )
        message = f"JAX fails at {step}: {failure}"
        if "version" in answers:
            finding = Finding("jax-failed", "error", message, fix, command=command)
        else:
            finding = self._import_failed(message, answers.get("origin"), log)
        died = not raised and (status is None or status < 0)
        yield replace(finding, _about=platforms, _jax_output=said, _jax_died=died)

    def _import_failed(self, message: str, origin: str | None, log: str) -> Finding:
        installer = self._installer()
        own = [package for package in self._packages if package.name in ("jax", "jaxlib")]
        fix, command = "If that names no other package, reinstall JAX.", installer.reinstall(*own)
        is_installed = origin and self._packages.owner_of(Path(origin))
        if origin and not is_installed and not origin.endswith("__init__.py"):
            message += f"\n`import jax` takes {origin}, which hides the package."
            fix, command = (
                "Rename that file.",
                shlex.join(["mv", "-n", origin, f"{origin[:-3]}_.py"]),
            )
        elif Upstream.BUILT_FOR_NUMPY_1.search(log):
            message += (
                f"\n{own[-1]} was built for NumPy 1, and {self._packages.get('numpy')} is here."
            )
            fix, command = "Upgrade JAX, or go back to NumPy 1:", installer.install("numpy<2")
        return Finding("jax-import-failed", "error", message, fix, command=command)


def _chosen(answers: dict[str, Any], log: str, accelerators: Sequence[str]) -> Finding:
    picked = (
        f"JAX {answers['version']} picks {answers['backend']}, with {answers['devices']} device(s)"
    )
    if answers["backend"] != "cpu":
        return Finding("jax-backend", "ok", f"{picked}: {answers['kind']}.")
    if not accelerators:
        return Finding("jax-backend", "ok", f"{picked}.")

    passed_over = f"{picked}, and not {' or '.join(accelerators)}"
    if choosers := [name for name in CHOOSERS if (getenv(name) or "").lower().startswith("cpu")]:
        return Finding(
            "jax-forced-to-cpu",
            "warning",
            f"{passed_over}, because {choosers[0]} is {getenv(choosers[0])!r}.",
            "Let JAX choose.",
            command=shell.unset(*choosers),
        )
    reasons = [error[:_LIMIT] for name, error in answers["errors"].items() if name in accelerators]
    reasons += _logged_errors(log) or Upstream.JAX_FALLBACK.find_all(log)[:1]
    if reasons:
        fix = "Run `python -c 'import jax; jax.devices()'` for all of its output."
        message = f"{passed_over}: {reasons[0]}"
        return Finding("jax-not-on-accelerator", "warning", message, fix, _jax_output=reasons[0])
    if getenv("XLAPLUG_SYSROOT"):
        message = f"{passed_over}: JAX does not read XLAPLUG_SYSROOT."
        return Finding("jax-not-on-accelerator", "info", message)
    return Finding(
        "jax-not-on-accelerator",
        "info",
        f"{passed_over}, which it did not try.",
        "To use it, name it:",
        command=shell.export("JAX_PLATFORMS", accelerators[0]),
    )


def _logged_errors(log: str) -> list[str]:
    lines = Upstream.PYTHON_EXCEPTION.find_all(log)
    return [line[:_LIMIT] for line in dict.fromkeys(lines)][:3]

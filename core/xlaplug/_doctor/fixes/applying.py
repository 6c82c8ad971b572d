"""`doctor --fix`: runs the package command of one root cause at a time, and examines again."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

from xlaplug._doctor.fixes.snapshot import Snapshot
from xlaplug._doctor.pins import all_pins
from xlaplug._doctor.report import AppliedFix, Diagnosis, Repair
from xlaplug.checks._finding import Finding
from xlaplug.checks._interpreter import interpreter_at
from xlaplug.checks._packages import Packages

_MAX_ROUNDS = 5
# Each of these would make pip install somewhere else than in the examined environment.
_OTHER_PLACES = ("target", "prefix", "root", "python")
_ONLY_HERE = {"PIP_USER": "0", "PIP_BREAK_SYSTEM_PACKAGES": "0", "UV_BREAK_SYSTEM_PACKAGES": "0"}
# The user has agreed already, and conda would ask again.
_AGREED = {"CONDA_ALWAYS_YES": "true", "MAMBA_ALWAYS_YES": "true"}


def fix_packages(
    examine: Callable[[], Diagnosis], confirm: Callable[[Finding, str], bool]
) -> Diagnosis:
    """Return the last diagnosis. `confirm` gets a finding and the command to undo its fix."""
    fixes: list[AppliedFix] = []
    diagnosis = examine()
    # A command outdates the others, so each round runs only one.
    while len(fixes) < _MAX_ROUNDS and (finding := _next_to_fix(diagnosis, fixes)):
        repair = diagnosis.repairs[finding.command]
        fix = AppliedFix(finding.id, finding.command, repair.undo, "declined")
        if confirm(finding, repair.undo):
            fix = _apply(fix, repair, diagnosis.environment["interpreter"])
        fixes.append(fix)
        if fix.outcome == "done" or fix.changes:
            try:
                diagnosis = examine()
            except KeyboardInterrupt:
                # The report must still come, since it says how to undo the changes.
                message = "The examination after the last command was interrupted."
                finding = Finding("check-crashed", "error", message, "Run the doctor again.")
                return Diagnosis([finding], fixes=fixes)
        if fix.outcome == "failed":
            break
    return replace(diagnosis, fixes=fixes)


def _next_to_fix(diagnosis: Diagnosis, fixes: list[AppliedFix]) -> Finding | None:
    untried = diagnosis.repairs.keys() - {fix.command for fix in fixes}
    causes = (x for x in diagnosis.findings if x._is_fault and not x.caused_by)
    return next((finding for finding in causes if finding.command in untried), None)


def _apply(fix: AppliedFix, repair: Repair, executable: str) -> AppliedFix:
    python = interpreter_at(executable, None)
    redirections = [f"PIP_{name.upper()}" for name in _OTHER_PLACES]
    variables = {name: x for name, x in os.environ.items() if name not in redirections}
    variables |= _ONLY_HERE | _AGREED
    packages = Packages(python)
    if obstacle := _obstacle(packages, repair, variables):
        return replace(fix, outcome="failed", problem=obstacle, undo="")
    before, unmet = {tool: Snapshot(packages, tool) for tool in repair.tools}, _unmet(packages)
    try:
        problem = _run(repair, variables)
    except KeyboardInterrupt:
        problem = "It was interrupted."
    packages = Packages(python)
    changes: dict[str, list[str | None]] = {}
    undo: list[str] = []
    for tool, old in before.items():
        new = Snapshot(packages, tool)
        names = sorted((old.versions.keys() | new.versions.keys()) - changes.keys())
        pairs = {name: [old.versions.get(name), new.versions.get(name)] for name in names}
        changes |= (own := {name: pair for name, pair in pairs.items() if pair[0] != pair[1]})
        # If pip was added, it must stay to undo the rest.
        undo += old.commands_back([x for x in own if x != "pip" or x in old.versions])
    if not problem and (broken := [text for text in _unmet(packages) if text not in unmet]):
        problem = f"It left requirements unmet: {'; '.join(broken)}."
    if not problem and repair.changed and not changes:
        problem = "It changed nothing, so the index has no other release that fits."
    outcome: Literal["failed", "done"] = "failed" if problem else "done"
    return replace(fix, outcome=outcome, problem=problem, changes=changes, undo=" && ".join(undo))


def _unmet(packages: Packages) -> list[str]:
    found = ((pin, packages.get(pin.target)) for pin in all_pins(packages))
    return [str(pin) for pin, target in found if not (target and pin.allows(target.version))]


def _obstacle(packages: Packages, repair: Repair, variables: dict[str, str]) -> str | None:
    python = packages.python
    # In a venv, the installer leaves the folders outside it alone.
    for package in filter(None, map(packages.get, () if python.is_venv else repair.changed)):
        if not package.site.is_relative_to(os.path.realpath(python.prefix)):
            return f"{package} is in {package.site}, outside this environment. Run it yourself."
    if "uv" in repair.tools and shutil.which("uv"):
        command = ["uv", "pip", "install", "--show-settings", "pip"]
        settings = subprocess.run(command, env=variables, capture_output=True, text=True).stdout
        if match := re.search(r"^ *(target|prefix): Some", settings, re.MULTILINE):
            return f"uv's setting `{match[1]}` sends packages elsewhere. Remove that setting."
    if not os.access(python.prefix, os.W_OK):
        return f"This user may not write to {python.prefix}. Ask its owner, or use a venv."
    if "pip" in repair.tools:
        command = [python.executable, "-m", "pip", "config", "list"]
        listed = subprocess.run(command, env=variables, capture_output=True, text=True)
        for line in listed.stdout.splitlines():
            section, _, option = line.partition("=")[0].rpartition(".")
            if section in ("global", "install") and option in _OTHER_PLACES:
                return f"pip's settings send packages elsewhere: {line}. Remove that setting."
    return None


def _run(repair: Repair, variables: dict[str, str]) -> str | None:
    for step in repair.steps:
        try:
            status = subprocess.call(step, env=variables, stdout=sys.stderr)
        except OSError as failure:
            return (
                f"{step[0]} cannot be started: {failure.strerror}. Install it, or put it on PATH."
            )
        if status:
            return f"The installer ended with status {status}. Its output above gives the reason."
    return None

"""Runs the checks and the probes in order, in a child process, since a check may crash."""

import os
import resource
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

from xlaplug import host
from xlaplug._base.isolation.child import Report
from xlaplug._base.log import logger
from xlaplug._base.upstream import Upstream
from xlaplug._discovery.base import DevicePlugin
from xlaplug._discovery.request import Request
from xlaplug._doctor import flags, libraries, probe_findings, settings
from xlaplug._doctor.check_runner import CheckRunner, time_limit
from xlaplug._doctor.fixes.vetting import Vetting
from xlaplug._doctor.frameworks.jax_probe import JaxProbe
from xlaplug._doctor.frameworks.torch_probe import check_torch
from xlaplug._doctor.frameworks.torch_xla_probe import TorchXlaProbe
from xlaplug._doctor.inventory import Inventory, Target
from xlaplug._doctor.job import job_checks
from xlaplug._doctor.package_files import FileCheck
from xlaplug._doctor.package_versions import VersionCheck
from xlaplug._doctor.report import Diagnosis, Examination
from xlaplug._doctor.suspects import closed_nodes, stale_folders
from xlaplug.checks._checkup import Check
from xlaplug.checks._finding import Finding
from xlaplug.checks._interpreter import Interpreter


def examine(
    report: Report,
    request: dict[str, Any],
    python: dict[str, Any],
    crashed: Mapping[str, str],
    has_joined: bool,
) -> None:
    # The doctor must leave no files: neither bytecode nor core dumps.
    sys.dont_write_bytecode = True
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    asked, interpreter = Request(**request), Interpreter(**python)
    if interpreter.is_foreign:
        host._look_in(interpreter.path)
    report(step="finding plugins")
    with time_limit(asked.timeout):
        inventory = Inventory(asked, interpreter)
    examiner = _Examiner(inventory, CheckRunner(report, crashed, asked.timeout))
    with ExitStack() as stack:
        report(diagnosis=asdict(examiner.run(has_joined, stack)))


@dataclass
class _Examiner:
    inventory: Inventory
    runner: CheckRunner
    findings: list[Finding] = field(default_factory=list)

    def run(self, has_joined: bool, stack: ExitStack) -> Diagnosis:
        inventory, targets = self.inventory, self.inventory.targets
        # A library that was named by its path has nothing to do with the frameworks.
        with_frameworks = not inventory.request.plugin or targets[0].is_accelerator
        variables = inventory.probe_variables()
        frameworks: list[JaxProbe | TorchXlaProbe] = []
        if with_frameworks and inventory.packages.get("jax"):
            frameworks.append(JaxProbe(inventory, variables, stack))
        has_torch_xla = with_frameworks and TorchXlaProbe.is_installed(inventory)
        if has_torch_xla:
            frameworks.append(TorchXlaProbe(inventory, variables, stack))
        needs_chips = any(x.info.is_accelerator and x.checkup.needed for x in targets)
        if frameworks and not needs_chips and not inventory.has_unexamined_chips:
            frameworks[0].release(may_use_chips=True)

        self.findings += self._check_environment(with_frameworks, has_joined)
        if with_frameworks and not has_torch_xla:
            torch = partial(check_torch, inventory, variables)
            self.findings += self.runner.run("checking the libraries of torch", torch)
        for target in targets:
            self.findings += self._check_plugin(target)
        variables = variables | libraries.search_path_of(inventory.python)
        examinations = [self._probe(target, variables) for target in targets]
        # Each framework has ended before the next one may use the chips.
        for framework in frameworks:
            self._ask(framework)
            for target, examination in zip(targets, examinations, strict=True):
                if isinstance(framework, TorchXlaProbe) and framework.does_without(target):
                    self._excuse(examination)
        if not inventory.request.plugin and not inventory.default:
            self.findings += self._no_plugin(has_framework=bool(frameworks))
        default = inventory.default.name if inventory.default else None
        vetting = Vetting(inventory.packages, inventory.scope)
        findings = [x for finding in self.findings for x in self._vet(finding, vetting)]
        facts = inventory.describe()
        return Diagnosis(findings, examinations, default, facts, repairs=vetting.repairs)

    def _vet(self, finding: Finding, vetting: Vetting) -> list[Finding]:
        if not finding.command:
            return [finding]
        step = f"checking the command for {finding.id}"
        (result,) = self.runner.run(step, lambda: [vetting.vetted(finding)], finding.plugin)
        return [result] if result.id == finding.id else [replace(finding, command=""), result]

    def _check_environment(self, with_frameworks: bool, has_joined: bool) -> Iterator[Finding]:
        inventory, run = self.inventory, self.runner.run
        for error in inventory.metadata_errors:
            yield Finding("metadata-corrupt", "warning", error.summary, error.hint or "")
        if with_frameworks:
            yield from run("checking versions of packages", lambda: VersionCheck(inventory).check())
            yield from run("checking files of packages", FileCheck(inventory).check)
        yield from run("checking the processor", libraries.processor)
        yield from run("checking flags", partial(flags.flag_syntax, inventory.flag_variables))
        misspellings = partial(settings.misspellings, inventory.class_by_name)
        yield from run("checking names of variables", misspellings)
        yield from run("checking the job", partial(job_checks, has_joined))

    def _check_plugin(self, target: Target) -> Iterator[Finding]:
        name, checkup = target.info.name, target.checkup

        def run(what: str, check: Callable[..., Iterable[Finding]], *args: object) -> list[Finding]:
            return self.runner.run(f"checking {what} of {name}", partial(check, *args), name)

        for plugin in target.classes:
            class_name = type(plugin).__name__
            checks: list[Check] = []
            yield from run(f"{class_name}.doctor_checks", _collect_checks, plugin, checks)
            for number, check in enumerate(checks, 1):
                label = getattr(check, "__name__", "<>").replace("_", " ")
                label = f"{class_name}'s check {number}" if "<" in label else label
                yield from (_with_variables(x, plugin) for x in run(label, check, checkup))
            yield from run("the variables", settings.option_variables, plugin, checkup.needed)
            if checkup.needed and target.is_accelerator and checkup.package("jax"):
                yield from run("JAX's options", settings.jax_options, name, plugin)
        if checkup.needed or target.info.is_accelerator:
            yield from run("the libraries", libraries.linking, checkup)
            yield from run("the symbols", libraries.exported_symbols, checkup)

    def _probe(self, target: Target, variables: Mapping[str, str]) -> Examination:
        name = target.info.name
        self.runner.report(step=f"trying {name}")
        findings, stages = probe_findings.try_plugin(target, variables)
        # The plugin's class may know that the framework reaches the chips without a plugin.
        own = {(x.id, x.severity) for x in self.findings if x.plugin == name}
        if ("plugin-not-installed", "info") in own:
            findings, stages["found"] = [], "skipped"
        kept = []
        for finding in self.findings:
            if finding.plugin == name:
                # The plugin's class may have preloaded what the library search did not find.
                if stages["loaded"] == "passed" and tuple(finding.explains) == ("load-failed",):
                    continue
                # The program ran despite this fault, so the fault cannot explain a wrong answer.
                if target.probe_report.get("has_answered"):
                    explains = [x for x in finding.explains if x != "program-failed"]
                    finding = replace(finding, explains=explains)
            kept.append(finding)
        self.findings = kept + [replace(finding, plugin=name) for finding in findings]
        self.findings += (causes := list(self._explain(target, target.failure_output)))
        if target.is_accelerator and target.failure_output and not causes:
            suspects = list(stale_folders(name))
            # A class that can count its chips also knows their nodes.
            suspects += closed_nodes(name, target.failure_output) if not target.info.chips else ()
            self.findings += [replace(x, plugin=name) for x in suspects]
        return Examination(name, target.info.library, stages, libraries.resolved(target.checkup))

    def _explain(self, target: Target, output: str) -> Iterator[Finding]:
        name = target.info.name
        for plugin in target.classes if output else ():
            explain = partial(plugin.explain_failure, target.checkup, output)
            findings = self.runner.run(f"reading the output of {name}", explain, name)
            yield from (_with_variables(finding, plugin) for finding in findings)

    def _ask(self, framework: JaxProbe | TorchXlaProbe) -> None:
        targets = self.inventory.targets
        is_busy = any(target.checkup._reason_not_to_probe for target in targets)
        if must_not_start := is_busy or self.inventory.has_unexamined_chips:
            reason = "some chips are busy or were not examined"
            logger.debug("%s starts no backend, since %s.", framework.name, reason)
        framework.release(may_use_chips=not must_not_start)
        self.runner.report(step=f"asking {framework.name}")
        accelerators = [x.info.name for x in targets if x.is_accelerator and x.info.chips]
        findings = list(framework.findings(accelerators))
        # A plugin may have refused the same flags already.
        known = {x.command for x in self.findings if x.id == "flag-refused" and x._is_fault}
        self.findings += [x for x in findings if x.id != "flag-refused" or x.command not in known]
        installed = (x for x in targets if x.is_accelerator and (x.checkup.library or x.info.chips))
        if suspect := max(installed, key=lambda x: x.checkup.needed, default=None):
            own = (finding for finding in findings if finding.id != "jax-library-failed")
            output = "\n".join(finding._jax_output or "" for finding in own)
            caller = self.inventory.packages.get(framework.package) or framework.name
            self.findings += probe_findings.api_mismatch(output, suspect, caller)
            # A library often logs the cause, and then raises an error that does not name it.
            output = f"{output}\n{framework.child.log}" if output.strip() else ""
            if causes := list(self._explain(suspect, output.strip())):
                # The plugin's class knew JAX's message, although that may not name the plugin.
                about = [suspect.info.name]
                self.findings = [
                    replace(x, _about=[*x._about, *about]) if x._jax_output else x
                    for x in self.findings
                ]
                self.findings += causes

    def _excuse(self, examination: Examination) -> None:
        """Withdraw the findings that a plugin is not installed."""
        absent = [(examination.name, x) for x in ("plugin-unavailable", "plugin-not-installed")]
        self.findings = [x for x in self.findings if (x.plugin, x.id) not in absent]
        examination.stages["found"] = "skipped"

    def _no_plugin(self, has_framework: bool) -> Iterator[Finding]:
        if not self.inventory.python.is_foreign:
            message = "No plugin has both a library and a chip."
            command = self.inventory.installer().install("xla-cpu-pjrt")
            yield Finding("no-plugin", "error", message, "Install one.", command=command)
        elif not has_framework:
            message = "That environment has neither JAX nor a plugin to try. Is it the right one?"
            yield Finding("no-plugin", "info", message)


def _with_variables(finding: Finding, plugin: DevicePlugin) -> Finding:
    """Record the variables that may be at fault. XLA_FLAGS is shared by all plugins."""
    names = {*settings.variables_of(plugin)}
    # A third party's class may name a variable only in the finding's text.
    if not type(plugin).__module__.startswith("xlaplug_plugins."):
        names.update(Upstream.VARIABLE_NAME.find_all(finding.message))
    return replace(finding, _about=list(filter(host.getenv, names - {"XLA_FLAGS"})))


def _collect_checks(plugin: DevicePlugin, checks: list[Check]) -> tuple[()]:
    """Call the hook as if it were a check, since it can fail in the same ways."""
    checks += plugin.doctor_checks()
    return ()

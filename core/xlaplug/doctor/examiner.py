"""Runs the checks in order. It is a child of the doctor, since a plugin's check may crash."""

import os
import platform
import re
import resource
import signal
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import xlaplug
from xlaplug import host
from xlaplug.checks import shell
from xlaplug.checks.finding import Finding
from xlaplug.checks.interpreter import Interpreter
from xlaplug.checks.loader import Loader
from xlaplug.checks.packages import Packages
from xlaplug.doctor import flags, libraries, live, settings
from xlaplug.doctor.api_mismatch import api_mismatch
from xlaplug.doctor.jax_backend import JaxProbe
from xlaplug.doctor.job import job_checks
from xlaplug.doctor.package_files import FileCheck
from xlaplug.doctor.package_versions import VersionCheck
from xlaplug.doctor.pins import Scope
from xlaplug.doctor.report import Diagnosis, Examination
from xlaplug.doctor.subjects import Subject, subjects_of
from xlaplug.errors import Error
from xlaplug.isolation.child import Report
from xlaplug.log import logger
from xlaplug.options.source import SourceKind
from xlaplug.plugins.base import DevicePlugin
from xlaplug.plugins.discovery import discover
from xlaplug.plugins.entry_points import CorruptPackageWarning
from xlaplug.plugins.hooks import call_dict_hook
from xlaplug.plugins.listing import list_catalog
from xlaplug.tools.request import Request

# Not those that name a rank's own devices or files.
_SHARED_JAX_SETTING = re.compile(r"JAX_(?!.*(?:DEVICE|PROCESS_ID|INDEX|MTLS|BIND|DIR|DUMP))\w+")


def examine(
    report: Report,
    request: dict[str, Any],
    python: dict[str, Any],
    crashed: Mapping[str, str],
    has_joined: bool,
) -> None:
    """`crashed` has the checks that ended an earlier examiner, each with how."""
    sys.dont_write_bytecode = True
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    interpreter = Interpreter(**python)
    if interpreter.is_foreign:
        host._look_in(interpreter.path)
    with ExitStack() as stack:
        examiner = _Examiner(report, Request(**request), interpreter, crashed)
        report(diagnosis=asdict(examiner.run(has_joined, stack)))


class _Examiner:
    def __init__(
        self, report: Report, request: Request, python: Interpreter, crashed: Mapping[str, str]
    ) -> None:
        self._report = report
        self._request = request
        self._python = python
        self._crashed = crashed
        self._findings: list[Finding] = []

        report(step="finding plugins")
        self._start_clock()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            self._catalog = discover()
        for warning in (x.message for x in caught if isinstance(x.message, CorruptPackageWarning)):
            error = warning.args[0]
            self._findings.append(Finding("metadata-corrupt", "warning", error.summary, error.hint))
        warnings.simplefilter("ignore", CorruptPackageWarning)
        listed = list_catalog(self._catalog)
        self._default = next((info.name for info in listed if info.default), None)
        self._packages = Packages(python)
        self._subjects = subjects_of(request, self._catalog, listed, python, self._packages)
        outcomes = (candidate.outcome for group in self._catalog.values() for candidate in group)
        self._classes = [outcome for outcome in outcomes if isinstance(outcome, DevicePlugin)]
        self._scope = self._scope_of()
        # JAX starts every backend, and nothing has checked whether those chips are free.
        examined = {subject.info.name for subject in self._subjects}
        self._has_unexamined_chips = any(
            x.chips and x.is_accelerator and x.name not in examined for x in listed
        )
        self._stop_clock()

    def run(self, has_joined: bool, stack: ExitStack) -> Diagnosis:
        # A library that was named by its path has nothing to do with the frameworks.
        with_frameworks = not self._request.plugin or self._subjects[0].is_accelerator
        variables = self._probe_variables()
        jax = None
        if with_frameworks and self._packages.get("jax"):
            jax = JaxProbe(self._python, self._packages, variables, stack)
        is_plain = not any(s.info.is_accelerator and s.checkup.needed for s in self._subjects)
        if jax and is_plain and not self._has_unexamined_chips:
            jax.release(may_start_backends=True)

        if with_frameworks:
            tools = (self._python, self._packages, self._scope)
            self._check("checking versions of packages", VersionCheck(*tools))
            self._check("checking files of packages", FileCheck(*tools))
        self._check("checking the processor", libraries.processor)
        self._check("checking flags", partial(flags.flag_syntax, self._flag_variables()))
        self._check("checking names of variables", partial(settings.misspellings, self._by_name()))
        if with_frameworks or has_joined:
            self._check("checking the job", partial(job_checks, has_joined))
        for subject in self._subjects:
            self._check_plugin(subject)
        examinations = [self._try(subject, variables) for subject in self._subjects]
        if jax:
            self._ask_jax(jax)
        if not self._request.plugin and not self._default and not self._python.is_foreign:
            command = (
                self._subjects[0].checkup.installer().install("xla-cpu-pjrt")
                if self._subjects
                else ""
            )
            message = "No plugin has a library and a chip."
            self._findings.append(
                Finding("no-plugin", "error", message, "Install one.", command=command)
            )
        elif not (self._request.plugin or self._default or jax):
            message = "That environment has neither JAX nor a plugin to try. Is it the right one?"
            self._findings.append(Finding("no-plugin", "info", message))
        return Diagnosis(self._findings, examinations, self._default, self._environment())

    def _check_plugin(self, subject: Subject) -> None:
        name, checkup = subject.info.name, subject.checkup

        def check(
            what: str, function: Callable[..., Iterable[Finding]], *arguments: object
        ) -> None:
            self._check(f"checking {what} of {name}", partial(function, *arguments), name)

        for guard in subject.guards:
            owner, first = type(guard).__name__, len(self._findings)
            own_checks: list[Callable[..., Iterable[Finding]]] = []
            check(f"{owner}.doctor_checks", partial(_collect, guard, own_checks))
            for index, function in enumerate(own_checks):
                label = getattr(function, "__name__", "<>").replace("_", " ")
                check(f"{owner}'s check {index + 1}" if "<" in label else label, function, checkup)
            # These checks cannot say which variable is at fault, so it may be any that is set.
            stated = list(filter(host.getenv, settings.variables_of(guard)))
            self._findings[first:] = [replace(x, _about=stated) for x in self._findings[first:]]
            check("the variables", settings.option_variables, guard, checkup.needed)
            if checkup.needed and subject.is_accelerator and self._packages.get("jax"):
                check("JAX's options", settings.options_for_every_plugin, name, guard.option_schema)
        if checkup.needed or subject.info.is_accelerator:
            check("the libraries", libraries.linking, checkup)
            check("the symbols", libraries.exported_symbols, checkup)

    def _try(self, subject: Subject, variables: Mapping[str, str]) -> Examination:
        name = subject.info.name
        self._report(step=f"trying {name}")
        findings, stages = live.try_plugin(subject, {**variables, **self._search_path_of_python()})
        if stages["loaded"] == "passed":
            # The plugin's class may have preloaded what the search alone would not find.
            self._findings = [
                finding
                for finding in self._findings
                if finding.plugin != name or tuple(finding.explains) != ("load-failed",)
            ]
        if subject.probed.get("has_answered"):
            # What could have stopped the program did not, and must not hide a wrong answer.
            self._findings = [
                replace(x, explains=[claim for claim in x.explains if claim != "program-failed"])
                if x.plugin == name
                else x
                for x in self._findings
            ]
        self._findings += [replace(finding, plugin=name) for finding in findings]
        return Examination(name, subject.info.library, stages, libraries.resolved(subject.checkup))

    def _ask_jax(self, jax: JaxProbe) -> None:
        is_free = not any(subject.checkup._reason_not_to_probe for subject in self._subjects)
        may_start = is_free and not self._has_unexamined_chips
        if not may_start:
            logger.debug("JAX may not start a backend, since some chips are busy or not examined.")
        jax.release(may_start_backends=may_start)
        with_chips = [s for s in self._subjects if s.is_accelerator and s.info.chips]
        self._report(step="asking JAX")
        names = [subject.info.name for subject in with_chips]
        findings = list(jax.findings(names, self._request.timeout, self._request.verbose))
        refused = {x.command for x in self._findings if x.id == "flag-refused" and x._is_fault}
        self._findings += [
            x for x in findings if x.id != "flag-refused" or x.command not in refused
        ]
        installed = (s for s in self._subjects if s.is_accelerator and s.checkup.library)
        if suspect := max(installed, key=lambda s: s.checkup.needed, default=None):
            said = "\n".join(finding._jax_output or "" for finding in findings)
            version, caller = suspect.probed.get("api_version"), self._packages.get("jaxlib")
            self._findings += api_mismatch(said, suspect.checkup, version, caller or "JAX", None)

    def _check(
        self, step: str, function: Callable[[], Iterable[Finding]], plugin: str | None = None
    ) -> None:
        problem = self._crashed.get(step)
        if not problem:
            logger.debug("The doctor is %s.", step)
            self._report(step=step, is_check=True)
            self._start_clock()
            try:
                result = function()
                for finding in [result] if isinstance(result, Finding) else result or ():
                    if not isinstance(finding, Finding):
                        raise TypeError(f"it gave a {type(finding).__name__}, not a Finding")
                    self._findings.append(replace(finding, plugin=plugin))
            except (Exception, SystemExit) as failure:
                problem = f"it raised {type(failure).__name__}: {failure}"
            self._stop_clock()
            self._report(is_check=False)
        if problem:
            author = f"the author of the plugin {plugin}" if plugin else "xlaplug's maintainers"
            message = f"The doctor could not finish {step}: {problem}"
            fix = f"Report that to {author}."
            self._findings.append(Finding("check-crashed", "warning", message, fix, plugin=plugin))

    def _start_clock(self) -> None:
        # Longer than the limit of the children that a check starts. The signal ends this process.
        if self._request.timeout:
            signal.setitimer(signal.ITIMER_REAL, 2 * self._request.timeout + 2)

    def _stop_clock(self) -> None:
        signal.setitimer(signal.ITIMER_REAL, 0)

    def _scope_of(self) -> Scope:
        origins = (candidate.origin for group in self._catalog.values() for candidate in group)
        names = [origin.name for origin in origins if origin.is_installed]
        owners = [x.name for x in map(self._packages.get, names) if x and x.name != "xlaplug"]
        return Scope(owners, (x for plugin in self._classes for x in plugin.package_patterns))

    def _by_name(self) -> dict[str, DevicePlugin | None]:
        outcomes = {name: group[0].outcome for name, group in self._catalog.items()}
        named = {s.info.name: next(iter(s.guards), None) for s in self._subjects}
        return named | {k: v if isinstance(v, DevicePlugin) else None for k, v in outcomes.items()}

    def _flag_variables(self) -> Sequence[str]:
        own = (name for plugin in self._classes for name in plugin.flag_variables)
        return list(dict.fromkeys(["XLA_FLAGS", *own]))

    def _probe_variables(self) -> dict[str, str]:
        variables = flags.without_dumps()
        for plugin in self._classes:
            with suppress(Error):
                variables |= {k: str(v) for k, v in call_dict_hook(plugin.probe_variables).items()}
        return variables

    def _search_path_of_python(self) -> dict[str, str]:
        """Conda's Python has an RPATH, which the plugin's libraries would be found by there."""
        if not self._python.is_foreign:
            return {}
        loader = Loader(self._python)
        folders = [x for x, step in loader._folders(loader._program) if step != "RUNPATH"]
        return {"LD_LIBRARY_PATH": ":".join(folders)} if folders else {}

    def _environment(self) -> dict[str, str]:
        facts = {
            "interpreter": self._python.executable,
            "python": self._python.version,
            "machine": platform.machine(),
            "xlaplug": xlaplug.__version__,
        }
        facts |= {p.name: str(p.version) for p in self._packages if self._scope.includes(p.name)}
        for subject in (subject for subject in self._subjects if subject.is_wanted):
            facts |= {"plugin": subject.info.name, "chips": str(subject.info.chips)}
            if "api_version" in subject.probed:
                facts["PJRT API"] = subject.probed["api_version"]
            # What the plugin chose itself, such as a rank's number, is meant to differ.
            stated = {
                k: v for k, v in subject.settings.items() if v.source.kind is not SourceKind.PLUGIN
            }
            facts |= {f"option {name}": str(value) for name, (value, _) in stated.items()}
        for subject in self._subjects:
            facts |= subject.checkup._notes
        for name in self._flag_variables():
            if words := [x for x in shell.split_flags(os.environ.get(name, "")) if "dump" not in x]:
                facts[name] = " ".join(words)
        for name in sorted(filter(_SHARED_JAX_SETTING.fullmatch, os.environ)):
            facts[name] = os.environ[name]
        return facts


def _collect(plugin: DevicePlugin, checks: list[Any]) -> tuple[()]:
    checks += plugin.doctor_checks()
    return ()

"""Holds the package commands of the findings against the installed requirements."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from xlaplug._base import escaping
from xlaplug._doctor.fixes import completion
from xlaplug._doctor.fixes.numpy_builds import numpy_1_pins
from xlaplug._doctor.fixes.plan import CannotWorkError, NothingToDoError, Plan
from xlaplug._doctor.fixes.snapshot import Snapshot
from xlaplug._doctor.pins import Pin, Scope, all_pins, pins_of
from xlaplug._doctor.report import Repair
from xlaplug.checks._finding import Finding, some_of
from xlaplug.checks._installer import arguments_of, for_conda, has_pip
from xlaplug.checks._interpreter import pythonpath_folders
from xlaplug.checks._package_command import PackageCommand
from xlaplug.checks._packages import Packages, _version


@dataclass
class _Completed:
    """A finding's commands after the checks. One that has nothing to do is None.

    `touched` has the installer of each package that may change, and `changed` those that will.
    """

    commands: list[PackageCommand | None] = field(default_factory=list)
    touched: dict[str, str] = field(default_factory=dict)
    changed: set[str] = field(default_factory=set)
    versions: dict[str, str] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)


class Vetting:
    """`repairs` has each command that `--fix` may run, by the text that its finding shows."""

    def __init__(self, packages: Packages, scope: Scope) -> None:
        self._packages, self._scope = packages, scope
        self.repairs: dict[str, Repair] = {}

    def vetted(self, finding: Finding) -> Finding:
        """Return the finding with a command that can work, or with the reason why it has none."""
        texts = finding.command.split(" && ")
        commands = [self._packages.commands.get(text) for text in texts]
        if not any(commands):
            return finding
        try:
            result = self._complete([command for command in commands if command])
        except CannotWorkError as reason:
            fix = f"{_as_sentence(finding.fix)} No command is given, because {reason}."
            return replace(finding, fix=fix.strip(), command="")

        steps = [self._arguments(x, result.changed) if x else [] for x in result.commands]
        written = (escaping.join(*step) for step in steps)
        texts = [next(written) if x else text for text, x in zip(texts, commands, strict=True)]
        tools = sorted({command.tool for command in result.commands if command})
        if "pip" in tools and not has_pip(self._packages):
            steps.insert(0, [self._packages.python.executable, "-m", "ensurepip"])
            texts.insert(0, escaping.join(*steps[0]))
        text = " && ".join(filter(None, texts))
        if all(commands):
            undo, steps = " && ".join(self._undo(result.touched)), list(filter(None, steps))
            self.repairs[text] = Repair(steps, tools, undo, result.versions, sorted(result.changed))
        remarks = [*result.remarks, *self._hidden_by_pythonpath(result.changed)]
        fix = " ".join([_as_sentence(finding.fix), *remarks]) if remarks else finding.fix
        return replace(finding, fix=fix, command=text)

    def _arguments(self, command: PackageCommand, changed: set[str]) -> list[str]:
        arguments = arguments_of(command, self._packages)
        python = self._packages.python
        sites = {str(x.site) for x in map(self._packages.get, changed) if x}
        # Otherwise pip would move the package out of a folder that other environments share.
        is_users = os.path.realpath(python.user_site) in sites and not python.is_venv
        if is_users and command.tool == "pip" and "install" in arguments:
            arguments.insert(arguments.index("install") + 1, "--user")
        return arguments

    @cached_property
    def _pins(self) -> list[Pin]:
        # An extra that names a framework is for a feature that may not be in use.
        frameworks = ("jax", "jaxlib", "torch")
        pins = [x for x in pins_of(self._packages, self._scope) if x.extra]
        pins = [pin for pin in pins if pin.target not in frameworks]
        return [*pins, *all_pins(self._packages), *numpy_1_pins(self._packages)]

    def _complete(self, commands: Sequence[PackageCommand]) -> _Completed:
        result = _Completed()
        removed: set[str] = set()
        for command in commands:
            plan = Plan(command, self._packages, removed)
            if command.action == "uninstall":
                removed = removed | set(plan.named)
                result.changed |= removed
                result.touched |= dict.fromkeys(plan.named, command.tool)
            elif command.action == "reinstall":
                for package in filter(None, map(self._packages.get, plan.named)):
                    completion.check_from_index(package, self._scope)
                self._check_exists(plan)
                removed = removed - set(plan.named)
            else:
                try:
                    plan = self._completed(plan, command.fallback)
                except NothingToDoError:
                    # The other installer's command may still have something to do.
                    if command is commands[-1] and not any(result.commands):
                        raise
                    result.commands.append(None)
                    continue
                command, changes = plan.command(), set(plan.changes())
                may_change = dict.fromkeys(plan.dependencies(changes), command.tool)
                result.touched = may_change | result.touched
                result.changed |= changes
                removed = removed - changes
            named = {name: need.specifier for name, need in plan.named.items()}
            result.versions |= {name: str(x) for name, x in (named | plan.changes()).items()}
            result.remarks += [*plan.remarks, *_other_index(plan, command)]
            result.commands.append(command)
        for pin in self._pins if removed else ():
            if pin.target in removed and pin.owner.name not in result.touched and not pin.extra:
                raise CannotWorkError(f"it would remove {pin.target}, but {pin}")
        return result

    def _completed(self, plan: Plan, fallback: PackageCommand | None) -> Plan:
        try:
            self._check_conda_changes(plan)
            completion.complete(plan, self._pins, self._scope)
        except CannotWorkError as reason:
            if not fallback:
                raise
            plan = Plan(fallback, self._packages, plan.removed)
            try:
                completion.complete(plan, self._pins, self._scope)
            except CannotWorkError:
                raise reason from None
            instead = f"the command takes another release of {next(iter(plan.named))} instead"
            plan.remarks.insert(0, f"That cannot be done, because {reason}. So {instead}.")
        return plan

    def _undo(self, touched: Mapping[str, str]) -> Iterator[str]:
        for tool in sorted(set(touched.values())):
            names = [for_conda(x) if tool == "conda" else x for x in touched if touched[x] == tool]
            yield from Snapshot(self._packages, tool).commands_back(names)

    def _check_exists(self, plan: Plan) -> None:
        for name, need in plan.named.items():
            if not plan.may_exist(name, need.specifier):
                python = self._packages.python.version
                raise CannotWorkError(f"the index has no wheel of {need} for Python {python}")

    def _check_conda_changes(self, plan: Plan) -> None:
        """Conda also installs libraries, which have no metadata for Python."""
        if plan.tool != "conda" or plan.is_upgrade or plan.unparsed:
            return
        versions = Snapshot(self._packages, "conda").versions
        for name, need in plan.named.items():
            version = _version(versions.get(for_conda(name), "").partition("=")[0])
            if not (version and version in need.specifier):
                return
        raise NothingToDoError(f"what it would install is there already: {some_of(plan.named)}")

    def _hidden_by_pythonpath(self, changed: Collection[str]) -> Iterator[str]:
        first = pythonpath_folders()
        packages = filter(None, map(self._packages.get, sorted(changed)))
        if outside := [package for package in packages if str(package.site) in first]:
            yield f"Also take {outside[0].site} off PYTHONPATH, or its {outside[0]} still wins."


def _other_index(plan: Plan, command: PackageCommand) -> Iterator[str]:
    """The default index has no nightly, and no build with a label such as +rocm6.4."""
    fetched = [f"{name}{versions}" for name, versions in plan.changes().items()]
    fetched += command.requirements if command.action == "reinstall" else ()
    if custom := [word for word in fetched if re.search(r"==[^,]*(\+|\.dev)", word)]:
        yield f"For {some_of(custom)}, add the index that its makers publish it on."


def _as_sentence(fix: str) -> str:
    return re.sub(r":$", ".", fix)

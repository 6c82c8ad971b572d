"""Holds the package commands of the findings against the installed requirements."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from importlib.machinery import PathFinder

from xlaplug._base import escaping
from xlaplug._doctor.fixes import completion
from xlaplug._doctor.fixes.plan import CannotWorkError, NothingToDoError, Plan
from xlaplug._doctor.fixes.snapshot import Snapshot
from xlaplug._doctor.pins import Pin, Scope, all_pins, pins_of
from xlaplug._doctor.report import Repair
from xlaplug.checks._finding import Finding, some_of
from xlaplug.checks._installer import arguments_of, for_conda
from xlaplug.checks._package_command import PackageCommand
from xlaplug.checks._packages import Packages, _version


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
        known = [command for command in commands if command]
        try:
            completed, touched, remarks = self._complete(known)
        except CannotWorkError as reason:
            fix = f"{_as_sentence(finding.fix)} No command is given, because {reason}."
            return replace(finding, fix=fix.strip(), command="")

        known = [command for command in completed if command]
        steps = [arguments_of(command, self._packages) for command in known]
        written = (escaping.join(*arguments_of(x, self._packages)) if x else "" for x in completed)
        texts = [next(written) if x else text for text, x in zip(texts, commands, strict=True)]
        has_pip = PathFinder.find_spec("pip", self._packages.python.path)
        if not has_pip and any(command.tool == "pip" for command in known):
            steps.insert(0, [self._packages.python.executable, "-m", "ensurepip"])
            texts.insert(0, escaping.join(*steps[0]))
        text = " && ".join(filter(None, texts))
        if all(commands):
            undo = " && ".join(self._undo(touched))
            self.repairs[text] = Repair(steps, sorted({x.tool for x in known}), undo)
        remarks += self._hidden_by_pythonpath(touched)
        fix = " ".join([_as_sentence(finding.fix), *remarks]) if remarks else finding.fix
        return replace(finding, fix=fix, command=text)

    @cached_property
    def _pins(self) -> list[Pin]:
        # An extra that names a framework is for a feature that may not be in use.
        frameworks = ("jax", "jaxlib", "torch")
        pins = [x for x in pins_of(self._packages, self._scope) if x.extra]
        return [*(x for x in pins if x.target not in frameworks), *all_pins(self._packages)]

    def _complete(
        self, commands: Sequence[PackageCommand]
    ) -> tuple[list[PackageCommand | None], dict[str, str], list[str]]:
        """Return the commands, the packages that they may change with their tools, and remarks.

        A command that has nothing to do becomes None.
        """
        completed: list[PackageCommand | None] = []
        remarks: list[str] = []
        removed: set[str] = set()
        touched: dict[str, str] = {}
        for command in commands:
            plan = Plan(command, self._packages, removed)
            if command.action == "uninstall":
                removed = removed | set(plan.named)
                touched |= dict.fromkeys(plan.named, command.tool)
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
                    if command is commands[-1] and not any(completed):
                        raise
                    completed.append(None)
                    continue
                command, changes = plan.command(), set(plan.changes())
                touched = dict.fromkeys(plan.dependencies(changes), command.tool) | touched
                removed, remarks = removed - changes, remarks + plan.remarks
            remarks += _other_index(plan, command)
            completed.append(command)
        for pin in self._pins if removed else ():
            if pin.target in removed and pin.owner.name not in touched and not pin.extra:
                raise CannotWorkError(f"it would remove {pin.target}, but {pin}")
        return completed, touched, remarks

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
            instead = f"the command upgrades {some_of(fallback.requirements)} instead"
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

    def _hidden_by_pythonpath(self, touched: Collection[str]) -> Iterator[str]:
        first = set(map(os.path.realpath, filter(None, os.getenv("PYTHONPATH", "").split(":"))))
        packages = filter(None, map(self._packages.get, sorted(touched)))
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

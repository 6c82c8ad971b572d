"""The plugins and packages of the examined environment, as they are known before any check."""

import os
import platform
import re
import warnings
from contextlib import suppress

import xlaplug
from xlaplug.checks import shell
from xlaplug.checks.installer import Installer
from xlaplug.checks.interpreter import Interpreter
from xlaplug.checks.packages import Package, Packages
from xlaplug.doctor import flags
from xlaplug.doctor.pins import Scope
from xlaplug.doctor.targets import find_targets
from xlaplug.errors import Error
from xlaplug.options.source import SourceKind
from xlaplug.plugins.base import DevicePlugin
from xlaplug.plugins.discovery import discover
from xlaplug.plugins.entry_points import CorruptPackageWarning
from xlaplug.plugins.hooks import call_dict_hook
from xlaplug.plugins.listing import list_catalog
from xlaplug.tools.request import Request

# This leaves out the variables that name a rank's own devices or files.
_SHARED_JAX_SETTING = re.compile(r"JAX_(?!.*(?:DEVICE|PROCESS_ID|INDEX|MTLS|BIND|DIR|DUMP))\w+")


class Inventory:
    def __init__(self, request: Request, python: Interpreter) -> None:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            catalog = discover()
        warnings.simplefilter("ignore", CorruptPackageWarning)
        self.metadata_errors: list[Error] = [
            x.message.args[0] for x in caught if isinstance(x.message, CorruptPackageWarning)
        ]
        self.python, self.packages = python, Packages(python)
        listed = list_catalog(catalog)
        self.default = next((info.name for info in listed if info.default), None)
        self.targets = find_targets(request, catalog, listed, python, self.packages)
        # JAX starts every backend, but no check has seen whether these chips are free.
        examined = {target.info.name for target in self.targets}
        self.has_unexamined_chips = any(
            x.chips and x.is_accelerator and x.name not in examined for x in listed
        )

        candidates = [candidate for group in catalog.values() for candidate in group]
        self._classes = [x.outcome for x in candidates if isinstance(x.outcome, DevicePlugin)]
        self.class_by_name = {x.info.name: next(iter(x.classes), None) for x in self.targets}
        for name, (first, *_) in catalog.items():
            is_loaded = isinstance(first.outcome, DevicePlugin)
            self.class_by_name[name] = first.plugin() if is_loaded else None
        owners = (self.packages.get(x.origin.name) for x in candidates if x.origin.is_installed)
        self.scope = Scope(
            [package.name for package in owners if package and package.name != "xlaplug"],
            [pattern for plugin in self._classes for pattern in plugin.package_patterns],
        )
        declared = (name for plugin in self._classes for name in plugin.flag_variables)
        self.flag_variables = list(dict.fromkeys(["XLA_FLAGS", *declared]))

    def installer(self, like: Package | None = None) -> Installer:
        return Installer(self.python, self.packages, like)

    def probe_variables(self) -> dict[str, str]:
        """Return the variables to set in each child that loads a plugin."""
        variables = flags.without_dumps()
        for plugin in self._classes:
            with suppress(Error):
                variables |= {k: str(v) for k, v in call_dict_hook(plugin.probe_variables).items()}
        return variables

    def describe(self) -> dict[str, str]:
        """Return the facts that the report lists, and that the ranks of a job compare."""
        facts = {
            "interpreter": self.python.executable,
            "python": self.python.version,
            "machine": platform.machine(),
            "xlaplug": xlaplug.__version__,
        }
        facts |= {p.name: str(p.version) for p in self.packages if self.scope.includes(p.name)}
        for target in (target for target in self.targets if target.is_selected):
            facts |= {"plugin": target.info.name, "chips": str(target.info.chips)}
            if "api_version" in target.probe_report:
                facts["PJRT API"] = target.probe_report["api_version"]
            for name, (value, source) in target.settings.items():
                # What the plugin chose itself, such as a rank's number, is meant to differ.
                if source.kind is not SourceKind.PLUGIN:
                    facts[f"option {name}"] = str(value)
        for target in self.targets:
            facts |= target.checkup._notes
        for name in self.flag_variables:
            if words := [x for x in shell.split_flags(os.environ.get(name, "")) if "dump" not in x]:
                facts[name] = " ".join(words)
        for name in sorted(filter(_SHARED_JAX_SETTING.fullmatch, os.environ)):
            facts[name] = os.environ[name]
        return facts

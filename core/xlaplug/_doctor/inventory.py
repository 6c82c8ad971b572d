"""The plugins and packages of the examined environment, as they are known before any check."""

import os
import platform
import re
import warnings
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import xlaplug
from xlaplug._base.text import setting
from xlaplug._discovery.base import DevicePlugin
from xlaplug._discovery.choice import Choice
from xlaplug._discovery.discovery import Catalog, discover
from xlaplug._discovery.entry_points import CorruptPackageWarning
from xlaplug._discovery.hooks import call_dict_hook
from xlaplug._discovery.listing import SELECTOR, Listing, describe_chosen, list_catalog
from xlaplug._discovery.lookup import look_up
from xlaplug._discovery.origin import OriginKind
from xlaplug._discovery.request import Request, command_line_layer
from xlaplug._discovery.wheel_files import LibraryElsewhereError
from xlaplug._doctor import flags
from xlaplug._doctor.pins import Scope
from xlaplug._doctor.settings import PLATFORM_VARIABLES
from xlaplug._options.resolution import Setting, values_of
from xlaplug._options.source import SourceKind
from xlaplug.checks._checkup import Checkup
from xlaplug.checks._flag_text import as_meant, text_of
from xlaplug.checks._installer import Installer
from xlaplug.checks._interpreter import Interpreter
from xlaplug.checks._packages import Package, Packages
from xlaplug.errors import Error
from xlaplug.host import getenv

# This leaves out the variables that name a rank's own devices or files.
_SHARED_JAX_SETTING = re.compile(r"JAX_(?!.*(?:DEVICE|PROCESS_ID|INDEX|MTLS|BIND|DIR|DUMP))\w+")


@dataclass(eq=False)
class Target:
    """A plugin that is examined. It is started if it has chips, or is the default or was named."""

    info: Listing
    request: Request
    is_selected: bool
    classes: tuple[DevicePlugin, ...]
    settings: dict[str, Setting]
    checkup: Checkup
    probe_report: dict[str, Any] = field(default_factory=dict)
    failure_output: str = ""

    @property
    def is_accelerator(self) -> bool:
        """Whether this is an accelerator that a framework would find by itself."""
        is_registered = self.info.origin.kind is OriginKind.REGISTERED
        return self.info.is_accelerator and (self.info.origin.is_installed or is_registered)


class Inventory:
    def __init__(self, request: Request, python: Interpreter) -> None:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            self._catalog = catalog = discover()
        warnings.simplefilter("ignore", CorruptPackageWarning)
        self.metadata_errors: list[Error] = [
            x.message.args[0] for x in caught if isinstance(x.message, CorruptPackageWarning)
        ]
        self.request, self.python, self.packages = request, python, Packages(python)
        listed = list_catalog(catalog)
        self.default = next((info for info in listed if info.default), None)
        if request.plugin:
            chosen = describe_chosen(request.plugin, catalog)
            self.targets = [self._target(chosen, request.plugin, is_selected=True)]
        else:
            self.targets = [
                self._target(info, (info.default and setting(SELECTOR)) or info.name, info.default)
                for info in listed
                if info.can_be_default or info.default or info.name == _jax_platform(catalog)
            ]
        # JAX starts every backend, but no check has seen whether these chips are free.
        examined = {target.info.name for target in self.targets}
        self.has_unexamined_chips = any(
            x.chips and x.is_accelerator and x.name not in examined for x in listed
        )

        candidates = [candidate for group in catalog.values() for candidate in group]
        self._classes = [x.outcome for x in candidates if isinstance(x.outcome, DevicePlugin)]
        self.class_by_name = {x.info.name: next(iter(x.classes), None) for x in self.targets}
        for name, (first, *_) in catalog.items():
            self.class_by_name[name] = None if isinstance(first.outcome, Error) else first.outcome
        owners = (self.packages.get(x.origin.name) for x in candidates if x.origin.is_installed)
        self.scope = Scope(
            [package.name for package in owners if package and package.name != "xlaplug"],
            [pattern for plugin in self._classes for pattern in plugin.package_patterns],
        )
        declared = (name for plugin in self._classes for name in plugin.flag_variables)
        self.flag_variables = list(dict.fromkeys(["XLA_FLAGS", *declared]))

    def _target(self, info: Listing, spec: str, is_selected: bool) -> Target:
        request, catalog, python = self.request, self._catalog, self.python
        options = request.options if is_selected else ()
        is_selected |= info.is_accelerator and info.name == _jax_platform(catalog)
        classes: tuple[DevicePlugin, ...] = ()
        settings: dict[str, Setting] = {}
        with suppress(Error):
            candidate = look_up(spec, catalog)
            choice = Choice(candidate.name, candidate.origin, candidate.plugin(), catalog)
            # If the library is missing, skip a class that would only have claimed its file name.
            classes = choice.hook_sources[-1:] if info.problem else choice.hook_sources
            if is_selected or info.chips != 0:
                settings = choice.resolve_options(command_line_layer(options))
        # A plugin need not be installed while one with a higher priority is the default.
        priority, default = info.priority, self.default
        outranked = default and priority is not None and priority < (default.priority or 0)
        is_optional = outranked or (python.is_foreign and not info.is_accelerator)
        # JAX may run such a wheel without any fault.
        is_optional = is_optional or isinstance(info.problem, LibraryElsewhereError)
        library = Path(info.library) if info.library and os.path.isfile(info.library) else None
        needed = is_selected or (info.chips != 0 and not (is_optional and info.library is None))
        values = values_of(settings)
        checkup = Checkup(library, info.chips, needed, values, self.packages, request.timeout)
        own = replace(request, plugin=spec, options=options)
        return Target(info, own, is_selected, classes, settings, checkup)

    def installer(self, like: Package | None = None) -> Installer:
        return Installer(self.packages, like)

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
            if words := [x for x in as_meant(text_of(name)).flags if "dump" not in x]:
                facts[name] = " ".join(words)
        for name in sorted(filter(_SHARED_JAX_SETTING.fullmatch, os.environ)):
            facts[name] = os.environ[name]
        return facts


def _jax_platform(catalog: Catalog) -> str | None:
    """Return the plugin that JAX is told to use first, if there is one."""
    platforms = next(filter(None, map(getenv, PLATFORM_VARIABLES)), "")
    with suppress(Error):
        return look_up(platforms.partition(",")[0], catalog).name
    return None

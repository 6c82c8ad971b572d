"""A chosen plugin, its library, and the plugin classes whose hooks apply to that library."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path

from xlaplug._base.log import logger
from xlaplug._discovery.bare import BareLibrary, WheelLibrary
from xlaplug._discovery.base import DevicePlugin
from xlaplug._discovery.discovery import Catalog
from xlaplug._discovery.hooks import call_dict_hook, call_hook, chip_count_of, library_of, overrides
from xlaplug._discovery.origin import Origin
from xlaplug._options.assignments import Text
from xlaplug._options.resolution import Given, Layer, Resolver, Setting, layer_of, values_of
from xlaplug._options.schema import read_value
from xlaplug._options.source import COMMAND_LINE, Source, SourceKind
from xlaplug.errors import Error, InvalidArgumentError


class Choice:
    def __init__(self, name: str, origin: Origin, plugin: DevicePlugin, catalog: Catalog) -> None:
        self.name = name
        self.origin = origin
        self.plugin = plugin
        self.catalog = catalog

    @cached_property
    def library(self) -> Path:
        return library_of(self.plugin)

    @property
    def files(self) -> list[Path]:
        """The library, and the JSON file that names it if there is one."""
        file = self.plugin.file if isinstance(self.plugin, BareLibrary) else None
        return [self.library, *filter(None, [file])]

    @cached_property
    def owner(self) -> DevicePlugin | None:
        """Another class whose patterns match the library. Its checks apply to every use of it."""
        try:
            names = {self.library.name, os.path.basename(os.path.realpath(self.library))}
        except Error:
            return None

        def claims(plugin: DevicePlugin) -> bool:
            return any(fnmatch(name, glob) for name in names for glob in plugin.library_patterns)

        if claims(self.plugin):
            return None
        found = (candidate.outcome for group in self.catalog.values() for candidate in group)
        return next((p for p in found if isinstance(p, DevicePlugin) and claims(p)), None)

    @property
    def hook_sources(self) -> tuple[DevicePlugin, ...]:
        """The classes whose hooks check and prepare the library."""
        return (self.owner, self.plugin) if self.owner else (self.plugin,)

    @property
    def hardware_plugin(self) -> DevicePlugin:
        """The class that describes the hardware. For a bare library, that is its owner."""
        return (isinstance(self.plugin, BareLibrary) and self.owner) or self.plugin

    def chip_count(self) -> int | None:
        plugin = self.hardware_plugin
        return None if isinstance(plugin, WheelLibrary) else chip_count_of(plugin)

    @cached_property
    def resolver(self) -> Resolver:
        schema = {
            option.name: option if plugin is self.hardware_plugin else replace(option, env=())
            for plugin in self.hook_sources
            for option in plugin.option_schema
        }
        closed = bool(self.hardware_plugin.option_schema)
        return Resolver(self.name, schema, closed, list(self.catalog))

    def configure(self, call: Layer, *, configured: bool = False) -> dict[str, Setting]:
        """Configure the process first, because the options may depend on that."""
        hooks = ("configure_process", "configure_single_process", "configure_multiprocess")
        # Invalid rank variables must not stop a plugin that does not use them.
        if not configured and overrides(self.hardware_plugin, *hooks):
            from xlaplug._distributed.world import World

            call_hook(self.hardware_plugin.configure_process, World.from_env())
        settings = self.resolve_options(call)
        for name, (value, source) in settings.items():
            logger.debug("The option %s of %s is %r (from %s).", name, self.name, value, source)
        self.validate("validate_options", settings)
        return settings

    def validate(self, hook: str, settings: Mapping[str, Setting]) -> None:
        try:
            for plugin in self.hook_sources:
                call_hook(getattr(plugin, hook), values_of(settings))
        except InvalidArgumentError as error:
            # A third party's class may name the options only in its text.
            names = error.options or (() if error.hint else re.findall(r"\w+", error.summary))
            sources = {name: settings[name].source for name in settings if name in names}
            listed = " and ".join(f"{name} from {source}" for name, source in sources.items())
            error = error._with_context(listed and f"With {listed}: ")
            variables = [*(source.variable for source in sources.values()), error.variable]
            error.variable = next(filter(None, variables), None)
            raise error from None

    def resolve_options(self, call: Layer) -> dict[str, Setting]:
        given = self._alias_options() | call
        return self.resolver.resolve(given, self._file_options(), self._hook_options)

    def _alias_options(self) -> Layer:
        """A wheel's XLAPLUG_<PLUGIN>_<OPTION> variables may use any of its names."""
        aliases = self.plugin.aliases if isinstance(self.plugin, WheelLibrary) else ()
        names = [*self.catalog, *aliases]
        layer: Layer = {}
        for alias in (alias for alias in aliases if alias not in self.catalog):
            resolver = self.resolver._replace(plugin_name=alias, other_plugin_names=names)
            layer |= resolver._own_variables({})
        under_own_name = self.resolver._own_variables({}) if layer else {}
        return {name: given for name, given in layer.items() if name not in under_own_name}

    def _file_options(self) -> Layer:
        if not isinstance(self.plugin, BareLibrary):
            return {}
        source, schema = Source(SourceKind.FILE, str(self.plugin.file)), self.resolver.schema
        return {
            name: Given(Text(value) if isinstance(value, str) and name in schema else value, source)
            for name, value in self.plugin.client_create_options().items()
        }

    def _hook_options(self) -> Layer:
        if isinstance(self.hardware_plugin, BareLibrary):
            return {}
        options = call_hook(self.hardware_plugin.client_create_options)
        return layer_of(options, Source(SourceKind.PLUGIN, "client_create_options()"))

    def for_probe(self, settings: Mapping[str, Setting]) -> dict[str, Setting]:
        """Return the settings for a short-lived probe client. The command line still wins."""
        changed = dict(settings)
        for plugin in self.hook_sources:
            for name, value in call_dict_hook(plugin.probe_options, values_of(settings)).items():
                if name not in settings or settings[name].source != COMMAND_LINE:
                    source = Source(SourceKind.PLUGIN, "probe_options()")
                    changed[name] = Setting(read_value(name, value, source), source)
                    logger.debug("For a probe, the option %s of %s is %r.", name, self.name, value)
        return changed

"""Merges options from their sources, and remembers where each value came from."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from difflib import get_close_matches
from typing import NamedTuple, TypeAlias

from xlaplug.errors import InvalidArgumentError
from xlaplug.host import getenv
from xlaplug.options import values
from xlaplug.options.assignments import Text
from xlaplug.options.schema import Option, Unchecked, read_text, read_value
from xlaplug.options.values import Value


class Given(NamedTuple):
    value: object
    source: str


class Setting(NamedTuple):
    value: Value
    source: str


Layer: TypeAlias = dict[str, Given]


def layer_of(options: object, source: str) -> Layer:
    if options is None:
        return {}
    if not isinstance(options, Mapping) or not all(isinstance(name, str) for name in options):
        raise InvalidArgumentError(
            f"The options from {source} are {options!r}. Give a dict from names to values."
        )
    return {name: Given(value, source) for name, value in options.items()}


def values_of(settings: Mapping[str, Setting]) -> dict[str, Value]:
    return {name: copy(setting.value) for name, setting in settings.items()}


def variable_name(plugin_name: str, option_name: str = "") -> str:
    return re.sub(r"\W", "_", f"XLAPLUG_{plugin_name}_{option_name}").upper()


@dataclass(frozen=True)
class Resolver:
    """With `closed`, a name outside the schema is refused; otherwise only a likely typo is."""

    plugin_name: str
    schema: Mapping[str, Option]
    closed: bool
    other_plugin_names: Sequence[str] = ()

    def resolve(self, call: Layer, plugin: Layer) -> dict[str, Setting]:
        call = {self._spelled(name, plugin): given for name, given in call.items()}
        explicit = self._own_variables(plugin) | call
        merged = plugin | self._declared_variables(skip=explicit) | explicit
        return {
            name: Setting(self._read(name, given, plugin.get(name)), given.source)
            for name, given in merged.items()
            if given.value is not None
        }

    def _spelled(self, name: str, plugin: Layer) -> str:
        """The known option that `name` means, whatever its case and hyphens."""
        known = [*self.schema, *plugin]
        if name in known:
            return name
        return next((k for k in known if variable_name("", k) == variable_name("", name)), name)

    def _own_variables(self, plugin: Layer) -> Layer:
        prefix = variable_name(self.plugin_name)
        # XLAPLUG_ACME_PRO_X belongs to the plugin acme_pro, where there is one.
        foreign = tuple(
            other
            for other in map(variable_name, self.other_plugin_names)
            if len(other) > len(prefix)
        )
        declared = {
            entry if isinstance(entry, str) else entry.name
            for option in self.schema.values()
            for entry in option.env
        }
        layer: Layer = {}
        for variable in sorted(os.environ):
            if variable.startswith(prefix) and (text := getenv(variable)):
                name = self._spelled(variable.removeprefix(prefix).lower(), plugin)
                if name in self.schema or not (
                    variable in declared or variable.startswith(foreign)
                ):
                    layer[name] = Given(Text(text), variable)
        return layer

    def _declared_variables(self, skip: Iterable[str]) -> Layer:
        return {
            name: Given(*found)
            for name, option in self.schema.items()
            if name not in skip and (found := option._read_env())
        }

    def _read(self, name: str, given: Given, default: Given | None) -> Value:
        value, source = given
        option = self.schema.get(name)
        if isinstance(value, Unchecked):
            # A known name's type is checked even so: a wrong one can abort the plugin.
            if option:
                return option._check_type(value.value, source)
            return read_value(name, value.value, source)
        if option:
            if isinstance(value, Text):
                value = read_text(name, value.text, option.type, source)
            return option._check(value, source)

        if self.closed or default is None:
            self._refuse_unknown(name, source)
        if isinstance(value, Text):
            if default and type(default.value) in values.KIND_NAMES:
                kind = type(read_value(name, default.value, default.source))
                value = read_text(name, value.text, kind, source)
            else:
                value = values.guess(value.text)
        return read_value(name, value, source)

    def _refuse_unknown(self, name: str, source: str) -> None:
        near = get_close_matches(name.lower(), self.schema, 1, 0.6 if self.closed else 0.85)
        if near or self.closed:
            raise InvalidArgumentError(
                f"The plugin {self.plugin_name} has no option {name!r} (from {source}). "
                + (f"Did you mean {near[0]!r}? " if near else "")
                + f"Its options are {', '.join(self.schema)}. To send one that is newer than "
                f"this list, pass xlaplug.Unchecked(value), or -o {name}:TYPE=VALUE."
            )

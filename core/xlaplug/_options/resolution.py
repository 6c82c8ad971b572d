"""Merges options from their sources, and remembers where each value came from."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import NamedTuple, TypeAlias

from xlaplug._base.log import logger
from xlaplug._base.text import short_repr
from xlaplug._options import values
from xlaplug._options.assignments import Text
from xlaplug._options.schema import Option, Unchecked, overridden, read_text, read_value
from xlaplug._options.source import Source, SourceKind
from xlaplug._options.values import Kind, Value
from xlaplug.errors import InvalidArgumentError
from xlaplug.host import getenv


class Given(NamedTuple):
    value: object
    source: Source


class Setting(NamedTuple):
    value: Value
    source: Source


Layer: TypeAlias = dict[str, Given]


def layer_of(options: object, source: Source) -> Layer:
    if options is None:
        return {}
    if not isinstance(options, Mapping) or not all(isinstance(name, str) for name in options):
        raise InvalidArgumentError(
            f"The options from {source} are {short_repr(options)}.",
            hint="Give a dict from names to values.",
        )
    return {name: Given(value, source) for name, value in options.items()}


def values_of(settings: Mapping[str, Setting]) -> dict[str, Value]:
    return {name: copy(setting.value) for name, setting in settings.items()}


def variable_name(plugin_name: str, option_name: str = "") -> str:
    return re.sub(r"\W", "_", f"XLAPLUG_{plugin_name}_{option_name}").upper()


class Resolver(NamedTuple):
    """With `closed`, a name outside the schema is refused; otherwise only a likely typo is."""

    plugin_name: str
    schema: Mapping[str, Option]
    closed: bool
    other_plugin_names: Sequence[str] = ()

    def resolve(self, call: Layer, file: Layer, hook: Callable[[], Layer]) -> dict[str, Setting]:
        """The call wins, then variables, then the plugin's JSON file, and last its hook."""
        token = overridden.set(self._explicit(call, {}).keys())
        try:
            defaults = hook()
            declared = {
                name: Given(*found)
                for name, option in self.schema.items()
                if (found := option._read_env())
            }
        finally:
            overridden.reset(token)

        from_plugin = defaults | file
        merged = from_plugin | declared | self._explicit(call, from_plugin)
        for name, (value, source) in merged.items():
            from_hook = name in defaults and (value is None or not self.closed)
            if not (name in self.schema or from_hook or isinstance(value, Unchecked)):
                self._refuse_unknown(name, source)
            if value is None:
                logger.debug("The option %s is left out (from %s).", name, source)
        return {
            name: Setting(self._read(name, given, from_plugin.get(name)), given.source)
            for name, given in merged.items()
            if given.value is not None
        }

    def _explicit(self, call: Layer, defaults: Layer) -> Layer:
        layer = self._own_variables(defaults)
        return layer | {self._canonical_name(name, defaults): given for name, given in call.items()}

    def _canonical_name(self, name: str, defaults: Layer) -> str:
        """Return the known option that `name` means, ignoring case and hyphens."""
        known = [*self.schema, *defaults]
        if name in known:
            return name
        return next((k for k in known if variable_name("", k) == variable_name("", name)), name)

    def _own_variables(self, defaults: Layer) -> Layer:
        prefix = variable_name(self.plugin_name)
        # XLAPLUG_ACME_PRO_X belongs to the plugin acme_pro, where there is one.
        others = map(variable_name, self.other_plugin_names)
        foreign = tuple(other for other in others if len(other) > len(prefix))
        declared = {name for option in self.schema.values() for name in option._variables}
        layer: Layer = {}
        for variable in sorted(os.environ):
            if variable.startswith(prefix) and (text := getenv(variable)):
                name = self._canonical_name(variable.removeprefix(prefix).lower(), defaults)
                is_for_another = variable in declared or variable.startswith(foreign)
                if name in self.schema or not is_for_another:
                    layer[name] = Given(Text(text), Source(SourceKind.VARIABLE, variable))
        return layer

    def _read(self, name: str, given: Given, default: Given | None) -> Value:
        value, source = given
        option = self.schema.get(name)
        if isinstance(value, Unchecked):
            # A known option's type is still checked, because a wrong one can abort the plugin.
            if option:
                return option._check_type(value.value, source)
            return read_value(name, value.value, source)

        kind = option.type if option else _kind_of(name, default)
        if isinstance(value, Text):
            value = read_text(name, value.text, kind, source) if kind else values.guess(value.text)
        if option:
            return option._check(value, source)
        plain = read_value(name, value, source)
        return values.widen(plain, kind) if kind else plain

    def _refuse_unknown(self, name: str, source: Source) -> None:
        from difflib import get_close_matches

        near = get_close_matches(name.lower(), self.schema, 1, 0.6 if self.closed else 0.85)
        if not (near or self.closed):
            return
        if source.variable:
            fix = f"Rename it to {variable_name(self.plugin_name, near[0])}" if near else "Correct"
            hint = f"{fix} or unset {source}."
        else:
            hint = (
                "Correct the name, or for an option newer than this list pass "
                f"xlaplug.Unchecked(value) or -o {name[:100]}:TYPE=VALUE."
            )
        raise InvalidArgumentError(
            f"The plugin {self.plugin_name} has no option {short_repr(name)} (from {source}). "
            + (f"Did you mean {near[0]!r}? " if near else "")
            + f"Its options are {', '.join(self.schema)}.",
            hint=hint,
            variable=source.variable,
            options=[name],
        )


def _kind_of(name: str, default: Given | None) -> Kind | None:
    """Without a schema, an option has the type of the plugin's own value for it."""
    if default is None or default.value is None:
        return None
    value = default.value.value if isinstance(default.value, Unchecked) else default.value
    return type(read_value(name, value, default.source))

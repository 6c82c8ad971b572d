"""Derives each parameter's help and shell completion from its metavar, for every command."""

import re
import warnings
from contextlib import suppress
from typing import Any, NamedTuple

from typer.core import TyperGroup

from xlaplug import Error
from xlaplug._discovery.discovery import discover


class Commands(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        for command in self.commands.values():
            for parameter in command.params:
                _adapt(parameter)


class _Completion(NamedTuple):
    """It has the fields of click's CompletionItem, which typer does not export."""

    value: str
    type: str = "plain"
    help: str | None = None


def _adapt(parameter: Any) -> None:
    if parameter.metavar == "PLUGIN":
        parameter.shell_complete = _complete_plugin
    if parameter.param_type_name == "argument":
        # Typer would add the Python type, as in `PLUGIN <str>`, and put braces in the usage line.
        record, name = parameter.get_help_record, parameter.metavar
        usage = (name if parameter.required else f"[{name}]") + "..." * (parameter.nargs != 1)
        parameter.get_help_record = lambda context: (name, record(context)[1])
        parameter.get_usage_pieces = lambda _: [usage]


def _complete_plugin(_: object, start: str) -> list[_Completion]:
    """This runs no plugin's code. If no name matches, the shell offers files."""
    with warnings.catch_warnings(action="ignore"), suppress(Error):
        # zsh evaluates the answer, and a name from a variable or a package may hold any text.
        names = (name for name in discover() if re.fullmatch(r"\w[\w.-]*", name))
        return [_Completion(name) for name in sorted(names) if name.startswith(start.lower())]
    return []

"""The arguments that all commands that load a plugin have in common."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from xlaplug._base.isolation.parent import Outcome, run_isolated
from xlaplug._options.assignments import parse_assignments
from xlaplug._options.resolution import Layer, layer_of
from xlaplug._options.source import COMMAND_LINE


@dataclass(frozen=True)
class Request:
    """A command's plugin, its `-o` options, and the settings of its child process."""

    plugin: str | None = None
    options: Sequence[str] = ()
    timeout: float | None = None
    verbose: bool = False

    def run(
        self,
        task: str,
        variables: Mapping[str, str] | None = None,
        on_report: Callable[[dict[str, Any]], None] | None = None,
        **arguments: Any,
    ) -> Outcome:
        """Call `task(report, plugin, options, **arguments)` in a child."""
        arguments |= {"plugin": self.plugin, "options": list(self.options)}
        return run_isolated(
            task,
            arguments,
            timeout=self.timeout,
            verbose=self.verbose,
            variables=variables,
            on_report=on_report,
        )


def command_line_layer(options: Sequence[str]) -> Layer:
    """Parse `-o NAME=VALUE` arguments into a layer of options."""
    return layer_of(parse_assignments(options), COMMAND_LINE)

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from xlaplug._discovery.base import DevicePlugin
from xlaplug._discovery.origin import Origin
from xlaplug.errors import Error


@dataclass(frozen=True, eq=False)
class Candidate:
    """A plugin that was found. It is created on demand, so a broken one affects no other."""

    name: str
    origin: Origin
    make: Callable[[], DevicePlugin]
    aliases: tuple[str, ...] = ()

    @cached_property
    def outcome(self) -> DevicePlugin | Error:
        try:
            return self.make()
        except Error as error:
            if self.origin.is_variable:
                error.variable = self.origin.name
            return error

    def plugin(self) -> DevicePlugin:
        if isinstance(self.outcome, Error):
            raise self.outcome._with_context(f"The plugin {self.name} ({self.origin}) is broken: ")
        return self.outcome

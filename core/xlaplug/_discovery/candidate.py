from collections.abc import Callable
from functools import cached_property

from xlaplug._discovery.base import DevicePlugin
from xlaplug._discovery.origin import Origin
from xlaplug.errors import Error


class Candidate:
    """A plugin that was found. It is created on demand, so a broken one affects no other."""

    def __init__(
        self,
        name: str,
        origin: Origin,
        make: Callable[[], DevicePlugin],
        aliases: tuple[str, ...] = (),
    ) -> None:
        self.name = name
        self.origin = origin
        self.make = make
        self.aliases = aliases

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

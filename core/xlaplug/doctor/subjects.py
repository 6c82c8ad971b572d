"""Which plugins are examined, and which of those are started."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from xlaplug.checks.checkup import Checkup
from xlaplug.checks.interpreter import Interpreter
from xlaplug.checks.packages import Packages
from xlaplug.doctor.settings import CHOOSERS
from xlaplug.errors import Error
from xlaplug.host import getenv
from xlaplug.options.resolution import Setting, values_of
from xlaplug.plugins.base import DevicePlugin
from xlaplug.plugins.choice import Choice
from xlaplug.plugins.discovery import Catalog
from xlaplug.plugins.listing import SELECTOR, Listing, describe_chosen
from xlaplug.plugins.lookup import look_up
from xlaplug.plugins.origin import OriginKind
from xlaplug.text import setting
from xlaplug.tools.request import Request, command_line_layer


@dataclass(eq=False)
class Subject:
    """`is_wanted` is for a plugin that is the default or was named. Others need chips to start."""

    info: Listing
    request: Request
    is_wanted: bool
    guards: tuple[DevicePlugin, ...]
    settings: dict[str, Setting]
    checkup: Checkup
    probed: dict[str, Any] = field(default_factory=dict)

    @property
    def is_accelerator(self) -> bool:
        """One that a framework would find by itself."""
        origin = self.info.origin
        return self.info.is_accelerator and (
            origin.is_installed or origin.kind is OriginKind.REGISTERED
        )


def subjects_of(
    request: Request,
    catalog: Catalog,
    listed: list[Listing],
    python: Interpreter,
    packages: Packages,
) -> list[Subject]:
    default = next((info for info in listed if info.default), None)

    def subject(info: Listing, spec: str, is_wanted: bool) -> Subject:
        options = request.options if is_wanted else ()
        is_wanted = is_wanted or (info.is_accelerator and info.name == _named_to_jax(catalog))
        guards: tuple[DevicePlugin, ...] = ()
        settings: dict[str, Setting] = {}
        with suppress(Error):
            candidate = look_up(spec, catalog)
            choice = Choice(candidate.name, candidate.origin, candidate.plugin(), catalog)
            # A class that would claim a named file has nothing to say while that is not there.
            guards = choice.guards[-1:] if info.problem else choice.guards
            if is_wanted or info.chips != 0:
                settings = choice.resolve_options(command_line_layer(options))
        # Nobody misses a plugin that is not installed while a better one works.
        outranked = (
            default and info.priority is not None and info.priority < (default.priority or 0)
        )
        is_spare = info.library is None and (
            outranked or (python.is_foreign and not info.is_accelerator)
        )
        library = Path(info.library) if info.library and os.path.isfile(info.library) else None
        needed = is_wanted or (info.chips != 0 and not is_spare)
        checkup = Checkup(
            library, info.chips, needed, values_of(settings), python, packages, request.timeout
        )
        own = Request(spec, options, request.timeout, request.verbose)
        return Subject(info, own, is_wanted, guards, settings, checkup)

    if request.plugin:
        return [subject(describe_chosen(request.plugin, catalog), request.plugin, True)]
    return [
        subject(info, (info.default and setting(SELECTOR)) or info.name, info.default)
        for info in listed
    ]


def _named_to_jax(catalog: Catalog) -> str | None:
    first = next(filter(None, map(getenv, CHOOSERS)), "").partition(",")[0]
    with suppress(Error):
        return look_up(first, catalog).name
    return None

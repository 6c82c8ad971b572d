"""Decides which plugins the doctor examines, and which of those it starts."""

import os
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from xlaplug.checks.checkup import Checkup
from xlaplug.checks.interpreter import Interpreter
from xlaplug.checks.packages import Packages
from xlaplug.doctor.settings import PLATFORM_VARIABLES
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
class Target:
    """A plugin that is examined. It is started if it has chips, or is the default or was named."""

    info: Listing
    request: Request
    is_selected: bool
    classes: tuple[DevicePlugin, ...]
    settings: dict[str, Setting]
    checkup: Checkup
    probe_report: dict[str, Any] = field(default_factory=dict)

    @property
    def is_accelerator(self) -> bool:
        """Whether this is an accelerator that a framework would find by itself."""
        is_registered = self.info.origin.kind is OriginKind.REGISTERED
        return self.info.is_accelerator and (self.info.origin.is_installed or is_registered)


def find_targets(
    request: Request,
    catalog: Catalog,
    listed: list[Listing],
    python: Interpreter,
    packages: Packages,
) -> list[Target]:
    default = next((info for info in listed if info.default), None)
    jax_platform = None
    with suppress(Error):
        platforms = next(filter(None, map(getenv, PLATFORM_VARIABLES)), "")
        jax_platform = look_up(platforms.partition(",")[0], catalog).name

    def target(info: Listing, spec: str, is_selected: bool) -> Target:
        options = request.options if is_selected else ()
        is_selected |= info.is_accelerator and info.name == jax_platform
        classes: tuple[DevicePlugin, ...] = ()
        settings: dict[str, Setting] = {}
        with suppress(Error):
            candidate = look_up(spec, catalog)
            choice = Choice(candidate.name, candidate.origin, candidate.plugin(), catalog)
            # If the library is missing, skip a class that would only have claimed its file name.
            classes = choice.guards[-1:] if info.problem else choice.guards
            if is_selected or info.chips != 0:
                settings = choice.resolve_options(command_line_layer(options))
        # A plugin need not be installed while one with a higher priority is the default.
        priority = info.priority
        outranked = default and priority is not None and priority < (default.priority or 0)
        is_optional = outranked or (python.is_foreign and not info.is_accelerator)
        library = Path(info.library) if info.library and os.path.isfile(info.library) else None
        needed = is_selected or (info.chips != 0 and not (is_optional and info.library is None))
        checkup = Checkup(
            library, info.chips, needed, values_of(settings), python, packages, request.timeout
        )
        own = replace(request, plugin=spec, options=options)
        return Target(info, own, is_selected, classes, settings, checkup)

    if request.plugin:
        return [target(describe_chosen(request.plugin, catalog), request.plugin, True)]
    return [
        target(info, (info.default and setting(SELECTOR)) or info.name, info.default)
        for info in listed
    ]

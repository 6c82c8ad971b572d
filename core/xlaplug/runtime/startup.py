"""From a choice of plugin to its client, in steps that the doctor can also take one by one."""

import os
from collections.abc import Mapping
from typing import Any

from xlaplug import _native
from xlaplug.distributed.world import SIZE_VARIABLES, World
from xlaplug.errors import Error, FailedPreconditionError, InvalidArgumentError, UnimplementedError
from xlaplug.host import getenv
from xlaplug.options.resolution import Layer, Setting, layer_of, values_of
from xlaplug.plugins.choice import Choice
from xlaplug.plugins.hooks import call_hook, overrides
from xlaplug.plugins.lookup import PluginSpec
from xlaplug.plugins.selection import select
from xlaplug.runtime.client import Client
from xlaplug.runtime.flag_trial import check_flags


def create_client(
    plugin: PluginSpec | None = None, options: Mapping[str, Any] | None = None
) -> Client:
    """Load a plugin and create a client of it.

    `plugin` is a name in any letter case, a library's path or a DevicePlugin. By default it is
    PJRT_DEVICE, else the best plugin that has chips. A failure never falls back to another.
    `options` outrank environment variables and the plugin's own; None leaves an option out.
    """
    return start(select(plugin), layer_of(options, "the call"))


def start(choice: Choice, call: Layer) -> Client:
    settings = prepare(choice, call)
    check_coordinator(choice)
    library = load(choice, settings)
    try:
        return connect(choice, library, settings)
    except Error as error:
        name = choice.library if choice.origin in ("path", "instance") else choice.name
        raise error._explained(
            f"Cannot create a client of the plugin {choice.name}. ",
            f"Run `xlaplug doctor {name}` to try it stage by stage, or choose another plugin.",
        ) from None


def prepare(choice: Choice, call: Layer) -> dict[str, Setting]:
    """Configure the process, then resolve the options, which may depend on how it was."""
    library, driver = choice.library, choice.driver
    # Stray rank variables are no concern of a plugin that does nothing with them.
    if overrides(driver, "configure_process", "configure_single_process", "configure_multiprocess"):
        call_hook(driver.configure_process, World.from_env())
    settings = choice.resolve_options(call)
    try:
        for guard in choice.guards:
            call_hook(guard.validate_options, values_of(settings))
    except InvalidArgumentError as error:
        blamed = [f"{name} from {s.source}" for name, s in settings.items() if name in str(error)]
        raise error._explained(f"With {' and '.join(blamed)}: " if blamed else "") from None
    for guard in choice.guards:
        call_hook(guard.before_load, library)
    return settings


def check_coordinator(choice: Choice) -> None:
    if call_hook(choice.driver.requires_xla_coordinator):
        sizes = ", ".join(name for name in SIZE_VARIABLES if getenv(name))
        raise UnimplementedError(
            f"The plugin {choice.name} requires the XLA coordinator, which this version of xlaplug "
            "does not start. "
            + (
                f"Run it as a single process, without {sizes} and the ranks."
                if sizes
                else "Use it where its requires_xla_coordinator() is false."
            )
        )


def load(choice: Choice, settings: Mapping[str, Setting]) -> _native.Library:
    check_flags(choice, settings)
    return _native.load_library(os.fsencode(choice.library))


def connect(choice: Choice, library: _native.Library, settings: Mapping[str, Setting]) -> Client:
    try:
        native = _native.Client(library, values_of(settings))
        if not native.devices():
            raise FailedPreconditionError(
                "The client has no devices. Check the options that choose them."
            )
    except Error as error:
        sent = ", ".join(
            f"{name}={value!r} ({source})" for name, (value, source) in settings.items()
        )
        raise error._explained(after=sent and f"Options sent: {sent}.") from None
    return Client(choice, library, native, settings)


def connect_probe(
    choice: Choice, library: _native.Library, settings: Mapping[str, Setting]
) -> Client:
    check_coordinator(choice)
    return connect(choice, library, choice.for_probe(settings))

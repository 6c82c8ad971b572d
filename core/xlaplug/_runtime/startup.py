"""Creates the client of a chosen plugin, in steps that the doctor can also run one by one."""

import os
import sys
from collections.abc import Mapping
from functools import partial
from typing import Any

from xlaplug import _native
from xlaplug._base.isolation.backtraces import split_backtrace
from xlaplug._base.isolation.environment import temporary_variables
from xlaplug._base.log import logger
from xlaplug._base.upstream import Upstream
from xlaplug._discovery.bare import BareLibrary
from xlaplug._discovery.choice import Choice
from xlaplug._discovery.hooks import call_hook
from xlaplug._discovery.lookup import PluginSpec, doctor_command
from xlaplug._discovery.origin import OriginKind
from xlaplug._discovery.selection import select
from xlaplug._distributed.stores import LoneStore, as_store
from xlaplug._options.resolution import Layer, Setting, layer_of, values_of
from xlaplug._options.source import CALL, Source, SourceKind
from xlaplug._runtime.client import Client
from xlaplug._runtime.compiler import Compiler
from xlaplug._runtime.flag_trial import check_flags
from xlaplug._runtime.library_state import state_of
from xlaplug.errors import Error, FailedPreconditionError, RankFailedError

_NO_DEVICES = (
    "The plugin found no chips. If this machine has them, check that their driver is loaded and "
    "that this user or container can open their device files. If it has none, use another plugin; "
    "for JAX, set JAX_PLATFORMS=cpu."
)
_LOG_VARIABLES = ("TF_CPP_MIN_LOG_LEVEL", "TF_CPP_MAX_VLOG_LEVEL", "TF_CPP_VMODULE")


def create_client(
    plugin: PluginSpec | None = None,
    options: Mapping[str, Any] | None = None,
    *,
    store: object = None,
) -> Client:
    """Load a plugin, and return a new client of it. A failure never falls back to another plugin.

    Args:
        plugin: A name in any letter case, the path of a library, or a `DevicePlugin`. The default
            is `PJRT_DEVICE`, or else the plugin with the highest priority that has chips.
        options: Create options, which override environment variables and the plugin's own values.
            An option whose value is None is not sent.
        store: The key-value store that connects the job's processes: a `Coordinator`, a
            torch.distributed store, or any object with `put`, `get` and `try_get`. By default, a
            plugin that requires a coordinator joins the job's coordinator.

    Raises:
        NotFoundError: The plugin or its library was not found.
        InvalidArgumentError: An option or an XLA flag is invalid.
        LoadError: The library cannot be loaded.
        RankFailedError: Another process of the job has failed.
        Error: The plugin failed to create the client. The subclass gives the plugin's status.
    """
    return start(select(plugin), layer_of(options, CALL), store)


def start(choice: Choice, call: Layer, store: object = None) -> Client:
    """Run all the steps. `call` has the options that the caller gave."""
    settings = prepare(choice, call)
    must_join = store is None and call_hook(choice.hardware_plugin.requires_xla_coordinator)
    if must_join:
        from xlaplug._distributed.coordinator import api as coordinator

        coordinator.check_can_join()
    elif store is None:
        choice.validate("validate_without_store", settings)
    else:
        as_store(store)
    library = load(choice, settings)
    if must_join:
        store = coordinator.for_client()
    context = f"Cannot create a client of the plugin {choice.name}. "
    try:
        return connect(choice, library, settings, store)
    except RankFailedError as error:
        raise error._with_context(context) from None
    except Error as error:
        is_unnamed = choice.origin.kind in (OriginKind.PATH, OriginKind.INSTANCE)
        command = doctor_command(choice.library if is_unnamed else choice.name)
        hint = f"Run `{command}` to try it stage by stage, or choose another plugin."
        can_examine = not is_unnamed or choice.plugin._library_works_alone
        raise error._with_context(context, hint=hint if can_examine else "") from error.__cause__


def prepare(choice: Choice, call: Layer, *, configured: bool = False) -> dict[str, Setting]:
    """Configure this process, resolve the options, and call the `before_load` hooks."""
    library = choice.library
    settings = choice.configure(call, configured=configured)
    for plugin in choice.hook_sources:
        call_hook(plugin.before_load, library)
    state_of(library).prepared_for = choice
    return settings


def load(choice: Choice, settings: Mapping[str, Setting]) -> _native.Library:
    check_flags(choice, settings)
    try:
        with temporary_variables(_log_level()):
            return state_of(choice.library).load(choice.library)
    except Error as error:
        if choice.origin.is_variable:
            error.variable = choice.origin.name
        raise


def _log_level() -> dict[str, str]:
    """Like JAX, hide XLA's informational lines. A library reads the level when it is loaded."""
    has_chosen = any(name in os.environ for name in _LOG_VARIABLES)
    # A command's child keeps them for --verbose. It has this module, which is slow to import.
    child = sys.modules.get("xlaplug._base.isolation.child")
    is_captured = child is not None and child.answers_descriptor >= 0
    return {} if has_chosen or is_captured else {_LOG_VARIABLES[0]: "1"}


def connect(
    choice: Choice, library: _native.Library, settings: Mapping[str, Setting], store: object
) -> Client:
    """Create the client, and let the plugin classes validate it."""
    values, first = values_of(settings), state_of(choice.library).process_wide_options
    process_wide = {
        x: values.get(x) for plugin in choice.hook_sources for x in plugin.process_wide_options
    }
    for name, value in process_wide.items():
        if first.get(name, value) != value:
            raise FailedPreconditionError(
                f"The library keeps {name}={first[name]!r} from this process's first client, and "
                f"would ignore {value!r}.",
                hint="Use one client for all of the work, or use another process.",
                options=[name],
            )
    create = partial(
        _native.Client,
        library,
        values,
        allocator_options=_allocator_options(choice, settings),
        dlpack_device_type=choice.hardware_plugin.dlpack_device_type or 0,
    )
    try:
        with state_of(choice.library).reading_flags():
            if store is None:
                native, peers = create(None), None
            else:
                from xlaplug._runtime.store_bridge import StoreBridge

                bridge = StoreBridge(store, choice.name)
                native, peers = bridge.create(lambda: create(bridge)), bridge.peers
        if not native.devices():
            raise FailedPreconditionError(
                "The client has no devices.", hint="Check the options that select the devices."
            )
        client = Client(Compiler(choice, library, settings, native), native, peers)
        for plugin in choice.hook_sources:
            call_hook(plugin.validate_client, client)
    except Error as error:
        sent, explained = _format_settings(settings), _explain(error, choice)
        raise explained._with_context(detail=sent and f"Options sent: {sent}.") from error.__cause__
    first.update(process_wide)
    logger.debug("Created a client of %s with %d device(s).", choice.name, len(client.devices))
    return client


def _explain(error: Error, choice: Choice) -> Error:
    short, backtrace = split_backtrace(error)
    if backtrace:
        logger.debug("The plugin %s failed here: %s", choice.name, backtrace)
    # A plugin's class has checks of its own that find the reason.
    has_no_class = isinstance(choice.hardware_plugin, BareLibrary)
    if has_no_class and Upstream.NO_DEVICES.search(short._upstream):
        short = short._with_context()
        short._set_text(short.summary, _NO_DEVICES)
    return short


def connect_probe(
    choice: Choice, library: _native.Library, settings: Mapping[str, Setting]
) -> Client:
    """Create a short-lived client that does not join the job."""
    settings = choice.for_probe(settings)
    if call_hook(choice.hardware_plugin.requires_xla_coordinator):
        return connect(choice, library, settings, LoneStore())
    choice.validate("validate_without_store", settings)
    return connect(choice, library, settings, None)


def _allocator_options(choice: Choice, settings: Mapping[str, Setting]) -> str:
    """Describe the options that an out-of-memory error shows."""
    source = Source(SourceKind.PLUGIN, "the plugin's default")
    in_force = {
        name: settings.get(name, Setting(default, source))
        for plugin in choice.hook_sources
        for name, default in plugin.allocator_defaults.items()
    }
    text = _format_settings(in_force or settings) or "none"
    return text.encode(errors="backslashreplace").decode()


def _format_settings(settings: Mapping[str, Setting]) -> str:
    return ", ".join(f"{name}={value!r} ({source})" for name, (value, source) in settings.items())

"""Puts the jaxlib plugin in the place of JAX's CPU backend, which the layer cannot record."""

import os
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from importlib import import_module

from xlaplug import errors
from xlaplug._base.log import logger
from xlaplug._discovery.selection import select
from xlaplug._options.resolution import layer_of, values_of
from xlaplug._options.source import CALL
from xlaplug._recording.folder import NOTES, SKIP_CALLBACKS_VARIABLE, leave_note
from xlaplug._runtime import startup
from xlaplug.jax import _internals
from xlaplug.jax._table import table_through_layer

_PLUGIN = "jaxlib"


@cache
def register() -> None:
    register_factory = import_module("jax.extend.backend").register_backend_factory
    factory = partial(_make_client, _internals.backend_factory("cpu"))
    register_factory("cpu", factory, priority=0, fail_quietly=False)


def _make_client(built_in: Callable[[], object]) -> object:
    if not _is_default_backend():
        return built_in()
    _internals.check_version()
    logger.debug("The %s plugin takes the place of JAX's CPU backend, to be recorded.", _PLUGIN)
    rank, size = _internals.rank_and_size()
    options = {
        "cpu_device_count": _internals.cpu_device_count(),
        "node_id": rank,
        "num_nodes": size,
    }
    choice = select(_PLUGIN)
    settings = startup.prepare(choice, layer_of(options, CALL))
    startup.load(choice, settings).initialize()
    table = table_through_layer(choice.library)
    client = _internals.make_client(_PLUGIN, table, values_of(settings))
    _replace_callbacks()
    leave_note("jax-cpu")
    return client


def _is_default_backend() -> bool:
    """Beside an accelerator, JAX needs its own CPU backend to serve callbacks."""
    config = import_module("jax").config
    if named := config.values.get("jax_platform_name") or config.jax_platforms:
        return bool(named.split(",")[0] == "cpu")
    return not any(map(_may_start, _internals.platforms_before_cpu()))


def _may_start(platform: str) -> bool:
    with suppress(errors.Error):
        return select(platform).chip_count() != 0
    # JAX always tries a TPU, and tries another platform only if its package is installed.
    return platform != "tpu"


def _replace_callbacks() -> None:
    """No plugin can call the program's Python, and neither could the replay of a recording."""
    skips_callbacks = SKIP_CALLBACKS_VARIABLE in os.environ
    remove = "Remove it while you record."
    rules = {
        "debug_print": partial(_skip, "prints-skipped"),
        "debug_callback": partial(_skip, "callbacks-skipped")
        if skips_callbacks
        else partial(_refuse, "jax.debug.callback", "Add --skip-debug-callbacks to leave it out."),
        "pure_callback": partial(_refuse, "jax.pure_callback", remove),
        "io_callback": partial(_refuse, "io_callback", remove),
    }
    # An ordered effect would give the program a token, which the plugin cannot hold.
    _internals.unorder_debug_effects()
    register_lowering = import_module("jax.interpreters.mlir").register_lowering
    for name, rule in rules.items():
        register_lowering(_internals.callback_primitive(name), rule, platform="cpu")


def _skip(note: str, /, *_: object, **__: object) -> list[object]:
    _announce(note)
    return []


@cache
def _announce(note: str) -> None:
    leave_note(note)
    warnings.warn(f"{NOTES[note]} It cannot be recorded.", RuntimeWarning, stacklevel=1)


def _refuse(function: str, hint: str, /, *_: object, **__: object) -> None:
    raise errors.UnimplementedError(
        f"`xlaplug trace --record` cannot record a program that calls Python with {function}.",
        hint=hint,
    )

"""Starts a plugin as a JAX backend, by the steps that `create_client` takes."""

import ctypes
import os
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from xlaplug import errors, layer
from xlaplug.coordinator import api as coordinators
from xlaplug.coordinator.api import Coordinator
from xlaplug.distributed.world import World
from xlaplug.jax import internals
from xlaplug.log import logger
from xlaplug.options.resolution import values_of
from xlaplug.plugins.discovery import discover
from xlaplug.plugins.hooks import call_hook
from xlaplug.plugins.selection import select
from xlaplug.runtime import startup

# A capsule points at its name, so this must last.
_CAPSULE_NAME = b"pjrt_c_api"

_joined: Coordinator | None = None


def make_client(name: str) -> object:
    internals.check_version()
    choice = select(name)
    settings = startup.prepare(choice, {})
    if call_hook(choice.driver.requires_xla_coordinator) and not internals.is_distributed():
        _lend(coordinators.for_client())
    if not internals.is_distributed():
        choice.validate("validate_without_store", settings)
    # Our loader first: JAX's crashes on a damaged file, and exits on a bad flag.
    library = startup.load(choice, settings)
    library.initialize()
    newest = library.attributes().get("stablehlo_current_version")
    if isinstance(newest, list):
        internals.lower_for_stablehlo(tuple(newest))
    return internals.make_client(name, _table_through_layer(choice.library), values_of(settings))


def join_job() -> Coordinator:
    if _joined and internals.is_distributed():
        return _joined
    internals.check_version()
    if internals.is_distributed():
        raise errors.AlreadyExistsError(
            "JAX has joined a job through jax.distributed.initialize.", hint="Leave that call out."
        )
    if internals.has_started():
        raise errors.FailedPreconditionError(
            "JAX has started its devices already.",
            hint="Call initialize_distributed before any computation, and before jax.devices().",
        )
    coordinator = coordinators.for_client()
    _lend(coordinator)
    if coordinator.world.local_size > 1:
        _share_out_chips(coordinator.world)
    return coordinator


def _lend(coordinator: Coordinator) -> None:
    global _joined
    _joined = coordinator
    world = coordinator.world
    client, address = coordinator._share_client()
    logger.debug("JAX joins the job at %s as rank %d of %d.", address, world.rank, world.size)
    internals.set_job(client, world.rank, world.size, address)


def _share_out_chips(world: World) -> None:
    """JAX's own backends would otherwise take every chip in every process."""
    for name, (candidate, *_) in discover().items():
        with suppress(errors.Error):
            if internals.has_platform(name) and call_hook(candidate.plugin().physical_chip_count):
                call_hook(candidate.plugin().configure_process, world)
        limit_to_own_devices(name, world)


def limit_to_own_devices(name: str, world: World) -> None:
    """Give JAX's backend the devices that `create_client` would take, unless it has a list."""
    config, setting = import_module("jax").config, f"jax_{name}_visible_devices"
    if world.local_size == 1 or config.values.get(setting) != "all":
        return
    choice = select(name)
    try:
        call_hook(choice.driver.configure_process, world)
        # The other options are JAX's own business, so they are not validated.
        own = values_of(choice.resolve_options({})).get("visible_devices")
    except errors.Error as error:
        wanted = (config.jax_platforms or name).split(",")
        if {name, *choice.driver.aliases}.isdisjoint(wanted) or not choice.chip_count():
            return
        raise error._with_context(f"JAX cannot be kept to this rank's {name} device. ") from None
    if isinstance(own, list):
        logger.debug("JAX is limited to the %s devices %s.", name, own)
        config.update(setting, ",".join(map(str, own)))


def _table_through_layer(library: Path) -> object:
    """A capsule, as JAX takes a table. The layer lets a plugin be newer than JAX."""
    open_plugin = ctypes.CDLL(str(layer.library_path())).XlaplugLayerOpen
    open_plugin.restype = ctypes.c_void_p
    signature = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
    )
    new_capsule = signature(("PyCapsule_New", ctypes.pythonapi))
    return new_capsule(open_plugin(os.fsencode(library)), _CAPSULE_NAME, None)

"""Starts a plugin as a JAX backend, with the same steps as `create_client`."""

import os
from contextlib import suppress
from functools import partial
from importlib import import_module

from xlaplug import errors
from xlaplug._base.log import logger
from xlaplug._discovery.bare import WheelLibrary
from xlaplug._discovery.choice import Choice
from xlaplug._discovery.discovery import discover
from xlaplug._discovery.hooks import call_hook
from xlaplug._discovery.lookup import look_up
from xlaplug._discovery.selection import select
from xlaplug._distributed.coordinator import api as coordinators
from xlaplug._distributed.coordinator.api import Coordinator
from xlaplug._distributed.world import World
from xlaplug._options.resolution import values_of
from xlaplug._recording.folder import FOLDER_VARIABLE
from xlaplug._runtime import startup
from xlaplug._runtime.lone_client import warn_if_in_job
from xlaplug.jax import _internals, _profiler, _recorded_cpu
from xlaplug.jax._table import table_through_layer

_joined: Coordinator | None = None


def register_platform(name: str) -> None:
    """Make `jax.devices(name)` return a plugin's devices. Call this before using JAX.

    JAX keeps its default devices. A plugin that `JAX_PLATFORMS` names needs no call. A platform
    that JAX or another package provides is not replaced, but JAX's own GPU backend is limited to
    this rank's GPU, and its own CPU backend is replaced under `xlaplug trace --record`.

    Raises:
        NotFoundError: No plugin has this name.
    """
    candidate = look_up(name, discover())
    if name == "cpu" and FOLDER_VARIABLE in os.environ:
        _recorded_cpu.register()
    elif name in _internals.GPU_PLATFORMS:
        _limit_to_own_devices(name, World.from_env())
    elif isinstance(candidate.outcome, WheelLibrary) or _internals.has_platform(name):
        logger.debug("The platform %s is left to JAX or to another package.", name)
    else:
        logger.debug("Registering the plugin %s with JAX.", name)
        register = import_module("jax.extend.backend").register_backend_factory
        register(name, partial(_make_client, name), priority=-1, fail_quietly=True)


def _make_client(name: str) -> object:
    _internals.check_version()
    choice = select(name)
    settings = startup.prepare(choice, {})
    needs_coordinator = call_hook(choice.hardware_plugin.requires_xla_coordinator)
    expects_job = _internals.is_distributed()
    if needs_coordinator and not expects_job:
        _share_with_jax(coordinators.for_client())
    if not _internals.is_distributed():
        choice.validate("validate_without_store", settings)
    # xlaplug loads it first, since JAX crashes on a damaged file and exits on a bad flag.
    library = startup.load(choice, settings)
    library.initialize()
    attributes = library.attributes()
    if isinstance(newest := attributes.get("stablehlo_current_version"), list):
        _internals.lower_for_stablehlo(tuple(newest))
    table = table_through_layer(choice.library)
    client = _internals.make_client(name, table, values_of(settings))
    _profiler.register(name, table)
    if expects_job and client.device_count() == client.local_device_count():
        warn_if_in_job(name, "JAX sees only this process's devices, as process 0 of 1")
    if attributes.get("supports_donation"):
        _internals.allow_donation(client.platform)
    _register_lowerings(choice, client.platform)
    return client


def _register_lowerings(choice: Choice, platform: str) -> None:
    rules = dict(call_hook(choice.hardware_plugin.jax_lowerings))
    if rules and platform != choice.name:
        raise errors.FailedPreconditionError(
            f"The plugin {choice.name} has its own lowerings, but calls its platform {platform}, "
            "whose programs they would also change.",
            hint="Give the platform the plugin's name.",
        )
    for primitive, rule in rules.items():
        import_module("jax.interpreters.mlir").register_lowering(primitive, rule, platform=platform)


def initialize_distributed() -> Coordinator:
    """Make JAX join the job. Call this instead of `jax.distributed.initialize`, before using JAX.

    The rank comes from `World.from_env`. With several processes on a host, JAX's CUDA or TPU
    backend is given this rank's chip. JAX's preemption sync is not started, so use the
    coordinator's.

    Returns:
        The open coordinator, or else a new one. It stays open until the process exits.

    Raises:
        AlreadyExistsError: `jax.distributed.initialize` was called.
        FailedPreconditionError: JAX has already started, or its version is not supported.
        Error: JAX cannot be limited to this rank's GPU, or the job cannot be joined.
    """
    if _joined and _internals.is_distributed():
        return _joined
    _internals.check_version()
    if _internals.is_distributed():
        raise errors.AlreadyExistsError(
            "JAX has joined a job through jax.distributed.initialize.", hint="Remove that call."
        )
    if _internals.has_started():
        raise errors.FailedPreconditionError(
            "JAX has already started its devices.",
            hint="Call initialize_distributed before any computation, and before jax.devices().",
        )
    coordinator = coordinators.for_client()
    _share_with_jax(coordinator)
    if (world := coordinator.world).local_size > 1:
        # JAX's own backends would otherwise take every chip in every process.
        for name, (candidate, *_) in discover().items():
            with suppress(errors.Error):
                plugin = candidate.plugin() if _internals.has_platform(name) else None
                if plugin and call_hook(plugin.physical_chip_count):
                    call_hook(plugin.configure_process, world)
            _limit_to_own_devices(name, world)
    return coordinator


def _share_with_jax(coordinator: Coordinator) -> None:
    global _joined
    _joined = coordinator
    world = coordinator.world
    client, address = coordinator._share_client()
    logger.debug("JAX joins the job at %s as rank %d of %d.", address, world.rank, world.size)
    _internals.set_job(client, world.rank, world.size, address)


def _limit_to_own_devices(name: str, world: World) -> None:
    """Give JAX the devices that `create_client` would take, unless the user has chosen some."""
    config, setting = import_module("jax").config, f"jax_{name}_visible_devices"
    if world.local_size == 1 or config.values.get(setting) != "all":
        return
    choice = select(name)
    try:
        call_hook(choice.hardware_plugin.configure_process, world)
        # JAX sets the other options itself, so they are not validated.
        own = values_of(choice.resolve_options({})).get("visible_devices")
    except errors.Error as error:
        wanted = (config.jax_platforms or name).split(",")
        if {name, *choice.hardware_plugin.aliases}.isdisjoint(wanted) or not choice.chip_count():
            return
        raise error._with_context(f"Cannot limit JAX to this rank's {name} device. ") from None
    if isinstance(own, list):
        logger.debug("JAX is limited to the %s devices %s.", name, own)
        config.update(setting, ",".join(map(str, own)))

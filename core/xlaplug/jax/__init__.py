"""xlaplug's plugins and its coordinator, for JAX."""

from functools import partial
from importlib import import_module

from xlaplug.coordinator.api import Coordinator
from xlaplug.distributed.world import World
from xlaplug.jax import backend, internals
from xlaplug.log import logger
from xlaplug.plugins.bare import WheelLibrary
from xlaplug.plugins.discovery import discover
from xlaplug.plugins.lookup import look_up

__all__ = ["initialize_distributed", "register_platform"]


def initialize_distributed() -> Coordinator:
    """Have JAX join the job, in place of `jax.distributed.initialize`. Call it before using JAX.

    It takes the open coordinator or starts one, which then stays until the process exits.
    """
    return backend.join_job()


def register_platform(name: str) -> None:
    """Make `jax.devices(name)` give a plugin's devices, beside JAX's default ones.

    Call it before using JAX; a plugin that JAX_PLATFORMS names needs no call. A platform that JAX
    or another package provides is left alone, but JAX's GPU backend is limited to this rank's GPU.
    """
    candidate = look_up(name, discover())
    if name in internals.GPU_PLATFORMS:
        backend.limit_to_own_devices(name, World.from_env())
    elif isinstance(candidate.outcome, WheelLibrary) or internals.has_platform(name):
        logger.debug("The platform %s is left to JAX or to another package.", name)
    else:
        logger.debug("Registering the plugin %s with JAX.", name)
        import_module("jax.extend.backend").register_backend_factory(
            name, partial(backend.make_client, name), priority=-1, fail_quietly=True
        )

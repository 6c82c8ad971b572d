"""JAX runs this whenever it starts, so it imports xlaplug only where that has work to do."""

import os
import sys
import warnings

_JAXS_OWN = {"", "cpu", "cuda", "gpu", "rocm", "tpu"}


def initialize() -> None:
    wanted = set((sys.modules["jax"].config.jax_platforms or "").split(","))
    if wanted & {"", "cuda", "gpu"} and _leaves_gpus_to_xlaplug():
        _keep_to_own_gpu()
    for name in wanted - _JAXS_OWN:
        import xlaplug.jax

        try:
            xlaplug.jax.register_platform(name)
        except xlaplug.errors.NotFoundError:
            continue  # It may be another package's, and otherwise JAX says so.


def _leaves_gpus_to_xlaplug() -> bool:
    """A program without xlaplug does only if it was launched, and then kept what it was shown."""
    shown = os.getenv("CUDA_VISIBLE_DEVICES", "all")
    return "xlaplug" in sys.modules or os.getenv("_XLAPLUG_GPUS_AT_LAUNCH") == shown


def _keep_to_own_gpu() -> None:
    """The first client fixes the process's GPUs, and JAX's would take those of the other ranks."""
    import xlaplug

    try:
        world = xlaplug.World.from_env()
    except xlaplug.Error:
        return  # Stray rank variables are no concern of JAX's, and `create_client` explains them.
    if world.local_size > 1:
        import xlaplug.jax

        try:
            xlaplug.jax.register_platform("cuda")
        except xlaplug.Error as error:
            warnings.warn(str(error), RuntimeWarning, stacklevel=1)

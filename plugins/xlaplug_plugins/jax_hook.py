"""JAX runs this hook whenever it starts, so the hook imports xlaplug only if that is needed."""

import os
import sys
import warnings

_JAX_PLATFORMS = {"", "cpu", "cuda", "gpu", "rocm", "tpu"}


def initialize() -> None:
    """Register the plugins that JAX_PLATFORMS names, and limit JAX to this rank's GPU."""
    wanted = set((sys.modules["jax"].config.jax_platforms or "").split(","))
    # xlaplug also chooses the GPU if it launched this program, unless the program chose its own.
    kept_gpus = os.getenv("_XLAPLUG_GPUS_AT_LAUNCH") == os.getenv("CUDA_VISIBLE_DEVICES", "all")
    if wanted & {"", "cuda", "gpu"} and ("xlaplug" in sys.modules or kept_gpus):
        _limit_to_own_gpu()
    # JAX's own CPU backend is no plugin, so `xlaplug trace --record` needs one in its place.
    recorded = wanted & {"", "cpu"} and "_XLAPLUG_RECORD_FOLDER" in os.environ
    for name in (wanted - _JAX_PLATFORMS) | ({"cpu"} if recorded else set()):
        import xlaplug.jax

        try:
            xlaplug.jax.register_platform(name)
        except xlaplug.errors.NotFoundError:
            continue  # Another package may provide it. If none does, JAX reports that.


def _limit_to_own_gpu() -> None:
    """The first client fixes the process's GPUs, and JAX's client would take all of them."""
    import xlaplug

    try:
        if xlaplug.World.from_env().local_size == 1:
            return
    except xlaplug.Error:
        return  # Stray rank variables do not matter to JAX, and `create_client` reports them.
    try:
        xlaplug.jax.register_platform("cuda")
    except xlaplug.Error as error:
        from xlaplug.checks import shell

        warnings.warn(shell.printable(str(error)), RuntimeWarning, stacklevel=1)

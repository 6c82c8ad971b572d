"""JAX runs this whenever it starts, so it imports xlaplug only for a platform that JAX lacks."""

import sys

_JAXS_OWN = {"", "cpu", "cuda", "gpu", "rocm", "tpu"}


def initialize() -> None:
    wanted = sys.modules["jax"].config.jax_platforms or ""
    for name in set(wanted.split(",")) - _JAXS_OWN:
        import xlaplug.jax

        try:
            xlaplug.jax.register_platform(name)
        except xlaplug.errors.NotFoundError:
            continue  # It may be another package's, and otherwise JAX says so.

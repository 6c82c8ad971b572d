"""Lets JAX use xlaplug's plugins and its coordinator."""

from xlaplug.jax._backend import initialize_distributed, register_platform

__all__ = ["initialize_distributed", "register_platform"]

"""Lets JAX use xlaplug's plugins and its coordinator."""

from xlaplug.jax.backend import initialize_distributed, register_platform

__all__ = ["initialize_distributed", "register_platform"]

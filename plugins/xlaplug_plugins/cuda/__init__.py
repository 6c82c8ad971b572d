"""The plugin for NVIDIA GPUs, which uses the jax-cuda12-pjrt or jax-cuda13-pjrt wheel."""

from xlaplug_plugins.cuda.plugin import CudaPlugin

__all__ = ["CudaPlugin"]

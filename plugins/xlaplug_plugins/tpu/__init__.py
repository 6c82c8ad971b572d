"""The plugin for Cloud TPUs, which uses libtpu."""

from xlaplug_plugins.tpu.plugin import TpuPlugin

__all__ = ["TpuPlugin"]

"""Cloud TPUs, through libtpu."""

from xlaplug_plugins.tpu.plugin import TpuPlugin

__all__ = ["TpuPlugin"]

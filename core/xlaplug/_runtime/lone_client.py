"""Warns when a job's rank uses a client as if it spanned the job, and it does not."""

import warnings

from xlaplug._distributed.world import World
from xlaplug.errors import Error


def warn_if_in_job(plugin_name: str, consequence: str, way_out: str = "") -> bool:
    """Call this for a client that has no devices in other processes. Return whether it warned."""
    try:
        size = World._read_env().size
    except Error:
        return False
    if size == 1:
        return False
    warnings.warn(
        f"This client of {plugin_name} does not span the job's {size} processes, so {consequence}. "
        f"Use a plugin that does, such as jaxlib on the CPU or cuda on GPUs{way_out}.",
        RuntimeWarning,
        stacklevel=1,
    )
    return True

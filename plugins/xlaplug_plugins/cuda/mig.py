"""Gives each rank its own MIG instance.

A create option can select a GPU, but not a MIG instance. Before driver 570, a process sees only
one instance. With later drivers it sees only one compute instance of each GPU instance.
"""

import logging
import os
from collections.abc import Iterable

from xlaplug import errors
from xlaplug_plugins.cuda import gpus

logger = logging.getLogger("xlaplug")


def lists_an_instance(entries: Iterable[str]) -> bool:
    return any(entry.lower().startswith("mig-") for entry in entries)


def keep_own_instance(local_rank: int, is_new_process: bool) -> None:
    """Narrow a CUDA_VISIBLE_DEVICES that lists MIG instances to this rank's entry."""
    listed = gpus.well_formed_entries()
    if len(listed) < 2 or not lists_an_instance(listed):
        return
    if local_rank >= len(listed):
        raise errors.InvalidArgumentError(
            f"{gpus.VISIBLE} lists {len(listed)} devices and none for local rank {local_rank}.",
            hint=f"List more MIG instances, or start at most {len(listed)} processes on this host.",
            variable=gpus.VISIBLE,
        )
    count = None if is_new_process else gpus.count_in_running_driver()
    if count is None:
        logger.debug("Local rank %d uses the MIG instance %s.", local_rank, listed[local_rank])
        os.environ[gpus.VISIBLE] = listed[local_rank]
    elif count < len(listed):
        from xlaplug.checks import shell

        raise errors.FailedPreconditionError(
            f"CUDA has already started in this process, with {count} of the {len(listed)} devices "
            "in CUDA_VISIBLE_DEVICES, so the ranks cannot each take their own MIG instance.",
            hint="Start the job with `xlaplug launch`, or start this rank with "
            f"{gpus.VISIBLE}={shell.join(listed[local_rank])}.",
            variable=gpus.VISIBLE,
        )

"""Notices that a launcher started several processes, each of which would be a job of one."""

from contextlib import suppress
from typing import NamedTuple

from xlaplug._distributed.tpu_slice import sign_of_several_workers
from xlaplug._distributed.variables import read_int
from xlaplug.errors import InvalidArgumentError

_COPY = "Set RANK, WORLD_SIZE, LOCAL_RANK and LOCAL_WORLD_SIZE from the launcher's variables."
_FOR_KUBERNETES = "Set WORLD_SIZE to the job's number of processes, and MASTER_ADDR to pod 0."
_FOR_A_SLICE = "Set TPU_WORKER_ID, and MEGASCALE_SLICE_ID if there are several slices."


class _Launcher(NamedTuple):
    name: str
    ranks: tuple[str, ...]
    sizes: tuple[str, ...] = ()


# Only what a launcher gives to a task is listed. The size of an allocation, such as SLURM_NTASKS
# or LSB_DJOB_NUMPROC, is also set in a batch script, which really is a single process.
LAUNCHERS = (
    _Launcher("MVAPICH", ("MV2_COMM_WORLD_RANK",), ("MV2_COMM_WORLD_SIZE",)),
    _Launcher("Cray PALS", ("PALS_RANKID",), ("PALS_LOCAL_SIZE",)),
    _Launcher("Cray ALPS", ("ALPS_APP_PE",)),
    _Launcher("jsrun", ("JSM_NAMESPACE_RANK",), ("JSM_NAMESPACE_SIZE",)),
    _Launcher("Flux", ("FLUX_TASK_RANK",), ("FLUX_JOB_SIZE",)),
    _Launcher("Horovod", ("HOROVOD_RANK",), ("HOROVOD_SIZE",)),
    _Launcher("AWS Batch", ("AWS_BATCH_JOB_NODE_INDEX",), ("AWS_BATCH_JOB_NUM_NODES",)),
    _Launcher("Open MPI", (), ("OMPI_COMM_WORLD_SIZE",)),
    _Launcher("Hydra", ("PMI_ID",), ("MPI_LOCALNRANKS",)),
    _Launcher("PMIx", ("PMIX_RANK",)),
)


class UnusedLauncher(NamedTuple):
    summary: str
    hint: str


def unused_launcher() -> UnusedLauncher | None:
    """Call this for a job of one. A value that cannot be read shows nothing, so it is no error."""
    for launcher in LAUNCHERS:
        for variables, when_alone in ((launcher.sizes, 1), (launcher.ranks, 0)):
            with suppress(InvalidArgumentError):
                if (found := read_int(*variables)) and found.value > when_alone:
                    sign = f"{found.variable}={found.value}"
                    return _describe(sign, launcher.name, _COPY)
    return None


def unused_cluster() -> UnusedLauncher | None:
    """Do the same for the clusters that start one process on each host."""
    with suppress(InvalidArgumentError):
        if (pod := read_int("JOB_COMPLETION_INDEX")) and pod.value > 0:
            return _describe(f"{pod.variable}={pod.value}", "Kubernetes", _FOR_KUBERNETES)
    with suppress(InvalidArgumentError):
        if variable := sign_of_several_workers():
            return _describe(variable, "a TPU slice", _FOR_A_SLICE)
    return None


def _describe(sign: str, launcher: str, hint: str) -> UnusedLauncher:
    return UnusedLauncher(
        f"{sign} shows that this is one of several processes under {launcher}, but it runs as "
        "rank 0 of 1.",
        f"{hint} If each process is a job of its own, set WORLD_SIZE=1.",
    )

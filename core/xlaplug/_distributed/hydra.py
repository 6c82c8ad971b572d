"""Reads the job of Hydra, which is the mpiexec of MPICH and of Intel MPI."""

from contextlib import suppress
from functools import cache
from itertools import pairwise

from xlaplug._distributed.variables import EnvValue, Placement, read_int, read_text

_CONTROL_PORT = "hydra_pmi_proxy --control-port"


def hydra_placement() -> Placement | None:
    """Return the job, with mpiexec's host as the address, since rank 0 is usually there."""
    local_rank = read_int("MPI_LOCALRANKID")
    if not (local_rank and (rank := read_int("PMI_RANK"))):
        return None
    size, local_size = read_int("PMI_SIZE"), read_int("MPI_LOCALNRANKS")
    address, job = None, read_text("I_MPI_HYDRA_UUID")
    if not job and (mpiexec := _address_of_mpiexec()):
        address = EnvValue(mpiexec.rpartition(":")[0], _CONTROL_PORT)
        job = EnvValue(mpiexec, _CONTROL_PORT)
    return Placement(rank, size, local_rank, local_size, address, job)


@cache
def _address_of_mpiexec() -> str | None:
    """MPICH has no variable that names the job, but a rank's parent has mpiexec's host and port."""
    import psutil

    with suppress(psutil.Error):
        for parent in psutil.Process().parents():
            words = parent.cmdline()
            if words and words[0].endswith("hydra_pmi_proxy"):
                return dict(pairwise(words)).get("--control-port")
    return None

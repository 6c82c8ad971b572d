"""Reads the variables in which an MPI launcher, Slurm or Kubernetes describes the job."""

import os
import re

from xlaplug._distributed.hydra import hydra_placement
from xlaplug._distributed.node_list import parse_nodes, tasks_on_node
from xlaplug._distributed.variables import EnvValue, Placement, malformed, read_int, read_text

MPIRUN_ADDRESSES = "OMPI_MCA_orte_hnp_uri"
# Slurm gives the batch script and an interactive shell step ids of at least this value.
_FIRST_SPECIAL_STEP = 0xFFFFFFF0


def scheduler_placement() -> Placement | None:
    # Under Slurm, mpirun's ranks inherit the Slurm variables of the daemon that started them.
    return _open_mpi() or _hydra() or _other_pmi() or _slurm()


def indexed_job_placement(size: EnvValue[int], local_rank: int, per_pod: int) -> Placement | None:
    """Kubernetes numbers the pods of an indexed job, but it does not say how many there are."""
    if not 0 < per_pod < size.value or size.value % per_pod:
        return None
    if not (pod := read_int("JOB_COMPLETION_INDEX")):
        return None
    rank = EnvValue(pod.value * per_pod + local_rank, pod.variable)
    return Placement(rank, size, local_size=EnvValue(per_pod, pod.variable))


def _hydra() -> Placement | None:
    if not (found := hydra_placement()):
        return None
    if found.size and found.local_size and found.size.value == found.local_size.value:
        return found._replace(address=None)
    # In an allocation, Hydra fills the nodes in their order, wherever mpiexec itself runs.
    nodes = _slurm_nodes()
    return found._replace(address=nodes[0]) if nodes else found


def _other_pmi() -> Placement | None:
    """Flux and Cray's mpiexec set PMI's variables too. So does srun, whose own say more."""
    if not (rank := read_int("PMI_RANK")):
        return None
    size = read_int("PMI_SIZE")
    task, tasks = read_int("SLURM_PROCID"), read_int("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS")
    is_same_rank = task and task.value == rank.value
    is_same_size = not (size and tasks) or size.value == tasks.value
    if is_same_rank and is_same_size and read_text("SLURM_STEP_ID", "SLURM_STEPID"):
        return None
    local = read_int("PMI_LOCAL_RANK"), read_int("PMI_LOCAL_SIZE")
    return Placement(rank, size, *local, job_id=read_text("PMI_JOBID"))


def _open_mpi() -> Placement | None:
    if not (rank := read_int("OMPI_COMM_WORLD_RANK")):
        return None
    size, local_size = read_int("OMPI_COMM_WORLD_SIZE"), read_int("OMPI_COMM_WORLD_LOCAL_SIZE")
    on_one_host = size and local_size and size.value == local_size.value
    address = None if on_one_host else _host_of_mpirun()
    job = read_text("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid")
    return Placement(rank, size, read_int("OMPI_COMM_WORLD_LOCAL_RANK"), local_size, address, job)


def _host_of_mpirun() -> EnvValue[str] | None:
    """Open MPI does not say where rank 0 is, but that is usually where mpirun runs."""
    if addresses := addresses_of_mpirun():
        return EnvValue(addresses[0], MPIRUN_ADDRESSES)
    job = read_text("PMIX_NAMESPACE")
    match = job and re.fullmatch(r"(?:prterun|mpirun|mpiexec)-(.+)-[0-9]+@[0-9]+", job.value)
    return EnvValue(match[1], "PMIX_NAMESPACE") if match else None


def addresses_of_mpirun() -> list[str]:
    """Return the addresses that Open MPI 4 lists for mpirun. Some may be unreachable."""
    lists = re.findall(r"tcp://([^:;]+)|tcp6://\[([^\]]+)", os.environ.get(MPIRUN_ADDRESSES, ""))
    addresses = (address for ipv4, ipv6 in lists for address in (ipv4 or ipv6).split(","))
    return [address for address in addresses if address and not address.startswith("fe80")]


def _slurm() -> Placement | None:
    rank = read_int("SLURM_PROCID")
    step = read_int("SLURM_STEP_ID", "SLURM_STEPID")
    if not rank or (step and not 0 <= step.value < _FIRST_SPECIAL_STEP):
        return None
    # This is the shell of `srun --pty`. Its tasks inherit the variable, but have no terminal.
    if rank.value == 0 and read_text("SLURM_PTY_PORT") and os.isatty(0):
        return None
    # A batch script is task 0 of SLURM_NTASKS too, but no others exist until it calls srun.
    if not (rank.value or step or read_text("SLURM_STEP_NODELIST", "SLURM_STEP_NUM_TASKS")):
        return None

    size = read_int("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS", "SLURM_NPROCS")
    address = even_share = job_id = None
    if nodes := _slurm_nodes():
        address, node_count = nodes
        if size:
            even_share = EnvValue(-(-size.value // node_count), address.variable)
    if job := read_text("SLURM_JOB_ID", "SLURM_JOBID"):
        job_id = EnvValue(f"{job.value}.{step.value}" if step else job.value, job.variable)
    local_size = _slurm_local_size() or even_share
    return Placement(rank, size, read_int("SLURM_LOCALID"), local_size, address, job_id)


def _slurm_nodes() -> tuple[EnvValue[str], int] | None:
    """Return the first node, and the number of nodes."""
    if not (listed := read_text("SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST", "SLURM_NODELIST")):
        return None
    try:
        first_node, node_count = parse_nodes(listed.value)
    except ValueError:
        raise malformed(listed, "a list of nodes such as gpu[01-04,09]") from None
    return EnvValue(first_node, listed.variable), node_count


def _slurm_local_size() -> EnvValue[int] | None:
    counts = read_text("SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE", "SLURM_NTASKS_PER_NODE")
    if not counts:
        return None
    node = None if counts.variable == "SLURM_NTASKS_PER_NODE" else read_int("SLURM_NODEID")
    try:
        return EnvValue(tasks_on_node(counts.value, node.value if node else 0), counts.variable)
    except ValueError:
        raise malformed(counts, "a count for each node, such as 4(x2),3") from None

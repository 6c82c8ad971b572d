import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from xlaplug._base.text import short_repr
from xlaplug._distributed.schedulers import indexed_job_placement, scheduler_placement
from xlaplug._distributed.tpu_slice import slice_placement
from xlaplug._distributed.unused_launchers import UnusedLauncher, unused_cluster, unused_launcher
from xlaplug._distributed.variables import EnvValue, Placement, read_int, read_text
from xlaplug.errors import InvalidArgumentError

DEFAULT_PORT = 8547
MAX_SIZE = 2**20
# TORCHELASTIC_RUN_ID starts with this under `xlaplug launch`.
LAUNCH_RUN_PREFIX = "xlaplug-launch-"
_DEFAULT = "default"


@dataclass(frozen=True, kw_only=True)
class World:
    """This process's rank among all of the job's processes, and among those on its host.

    Two worlds are equal if their ranks and sizes are.

    Attributes:
        rank: This process's index in the job.
        size: The number of processes in the job.
        local_rank: This process's index on its host.
        local_size: The number of processes on this host.
        address: The host on which rank 0 runs the coordinator: a name, IPv4 or IPv6.
        port: The coordinator's port.
        job_id: A string that keeps the ranks of other jobs out of the coordinator.
        sources: For each field, the variable that `from_env` read it from, or "default".
    """

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1
    address: str = field(default="localhost", compare=False)
    port: int = field(default=DEFAULT_PORT, compare=False)
    job_id: str = field(default="", compare=False, repr=False)
    sources: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def from_env(cls) -> Self:
        """Return the world that the launcher's variables give. It calls no service.

        It knows torchrun, PyTorch/XLA, Open MPI, MPICH, Intel MPI, Slurm, TPU slices and the
        indexed jobs of Kubernetes. It warns if the result is a job of one although some launcher's
        variables show several processes.

        Raises:
            InvalidArgumentError: A variable is malformed, or contradicts another.
        """
        world = cls._read_env()
        if unused := world._unused_launcher():
            warnings.warn(f"{unused.summary} {unused.hint}", RuntimeWarning, stacklevel=1)
        return world

    @classmethod
    def _read_env(cls) -> Self:
        fields = {**_placement()._asdict(), "port": read_int("XLA_COORDINATOR_PORT")}
        # This comes last, because mpirun gives the shell's variables only to its own host's ranks.
        fields["job_id"] = fields["job_id"] or _job_of_master_port()
        for name in ("rank", "size"):
            fields[name] = fields[name] or fields[f"local_{name}"]
        world = cls(
            **{name: each.value for name, each in fields.items() if each},
            sources={name: each.variable if each else _DEFAULT for name, each in fields.items()},
        )
        world._check()
        return world

    def _unused_launcher(self) -> UnusedLauncher | None:
        if self.size > 1:
            return None
        if not (source := self._variable("size")):
            return unused_launcher() or unused_cluster()
        # A size of 1 is meant, except that people run other launchers in a step of one task.
        return unused_launcher() if source.startswith("SLURM") else None

    def _check(self) -> None:
        for name in ("rank", "size", "local_rank", "local_size", "port"):
            if type(value := getattr(self, name)) is not int:
                raise InvalidArgumentError(f"{name} is {short_repr(value)}.", hint="Give an int.")
        for index, count in (("local_rank", "local_size"), ("rank", "size")):
            if not 0 <= getattr(self, index) < getattr(self, count):
                raise _contradiction(
                    f"rank {self._describe(index)} is outside a group of {self._describe(count)}",
                    self._variable(index) or self._variable(count),
                )
        if self.local_size > self.size:
            share = f"{self._describe('local_size')} of only {self._describe('size')}"
            raise _contradiction(f"this host runs {share} processes", self._variable("local_size"))
        for name, highest in (("size", MAX_SIZE), ("port", 65535)):
            if not 1 <= getattr(self, name) <= highest:
                raise InvalidArgumentError(
                    f"The job's {name} is {self._describe(name)}.",
                    hint=f"Give at least 1 and at most {highest:,}.",
                    variable=self._variable(name),
                )

    def _is_default(self, name: str) -> bool:
        """Return whether `from_env` found no variable for this field."""
        return self.sources.get(name) == _DEFAULT

    def _variable(self, name: str) -> str | None:
        """Return the variable that gave this field, or None."""
        return None if self._is_default(name) else self.sources.get(name)

    def _describe(self, name: str) -> str:
        source = f"no {_USUAL_VARIABLES[name]}" if self._is_default(name) else self._variable(name)
        value = getattr(self, name)
        text = value[:300] if isinstance(value, str) else short_repr(value)
        return f"{text} ({source})" if source else text


_USUAL_VARIABLES = {
    "rank": "RANK",
    "size": "WORLD_SIZE",
    "local_rank": "LOCAL_RANK",
    "local_size": "LOCAL_WORLD_SIZE",
    "address": "MASTER_ADDR",
    "port": "XLA_COORDINATOR_PORT",
}


def _placement() -> Placement:
    own = Placement(
        read_int("RANK"),
        read_int("WORLD_SIZE"),
        read_int("PJRT_LOCAL_PROCESS_RANK", "LOCAL_RANK"),
        read_int("PJRT_LOCAL_PROCESS_COUNT", "LOCAL_WORLD_SIZE"),
        read_text("MASTER_ADDR"),
        read_text("XLAPLUG_JOB_ID") or _torchrun_job(),
    )
    size = own.size or own.local_size
    # Hugging Face's scripts write this for "not distributed".
    if own.local_rank == (-1, "LOCAL_RANK") and not size:
        own = own._replace(local_rank=None)
    if own.size and own.size.value == 1:
        return own
    if not (scheduler := scheduler_placement() or _placement_by_host(own)):
        return own
    # A script may set every local rank to 0, so comparing them would make ranks decide differently.
    pairs = [(own.rank, scheduler.rank), (own.size, scheduler.size)]
    if own.local_rank and not own.rank:
        pairs.append((own.local_size, scheduler.local_size))
    for mine, theirs in pairs:
        if mine and theirs and mine.value != theirs.value:
            # A launcher that the scheduler started, such as torchrun, has ranks of its own.
            if size and (own.rank or own.local_rank):
                return own
            raise _contradiction(f"{mine} differs from {theirs}", mine.variable)
    return Placement._make(mine or theirs for mine, theirs in zip(own, scheduler, strict=True))


def _placement_by_host(own: Placement) -> Placement | None:
    """Number the ranks host by host, in a cluster that only numbers its hosts."""
    if own.rank and (own.size or own.local_size):
        return None
    local_rank = own.local_rank.value if own.local_rank else 0
    local_size = own.local_size.value if own.local_size else 1
    if own.size and own.size.value == local_size:
        return None
    on_slice = slice_placement(local_rank, local_size)
    if not own.size or (on_slice and on_slice.size and on_slice.size.value == own.size.value):
        return on_slice
    return indexed_job_placement(own.size, local_rank, local_size) or on_slice


def _job_of_master_port() -> EnvValue[str] | None:
    """People keep PyTorch's jobs apart by this port, so it must keep ours apart too."""
    port = read_text("MASTER_PORT")
    return EnvValue(f"port:{port.value}", port.variable) if port else None


def _torchrun_job() -> EnvValue[str] | None:
    if not (run := read_text("TORCHELASTIC_RUN_ID")):
        return None
    # The id is "none" unless the user chose one, but two jobs on a host cannot share the port.
    port = read_text("MASTER_PORT")
    return EnvValue(f"{run.value}:{port.value}", run.variable) if port else run


def _contradiction(problem: str, variable: str | None) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"The job's variables contradict each other: {problem}.",
        hint="Set RANK, WORLD_SIZE, LOCAL_RANK and LOCAL_WORLD_SIZE together, or unset them all.",
        variable=variable,
    )

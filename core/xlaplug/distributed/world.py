from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from xlaplug.distributed.schedulers import Placement, scheduler_placement
from xlaplug.distributed.variables import Stated, read_int, read_text
from xlaplug.errors import InvalidArgumentError
from xlaplug.text import shown

DEFAULT_PORT = 8547
MAX_SIZE = 2**20
_DEFAULT = "default"


@dataclass(frozen=True, kw_only=True)
class World:
    """This process's rank among all of the job's processes, and among those on its host.

    `address` and `port` are the coordinator's, and `job_id` keeps other jobs' ranks out of it.
    `sources` gives, for each field, the variable that `from_env` took it from, or "default".
    Two worlds are equal when their four counts are.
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
        """Read torchrun's and PyTorch/XLA's variables, else Open MPI's, else Slurm's."""
        stated = _placement()
        fields: dict[str, Stated[Any] | None] = {
            "rank": stated.rank or stated.local_rank,
            "size": stated.size or stated.local_size,
            "local_rank": stated.local_rank,
            "local_size": stated.local_size,
            "address": stated.address,
            "port": read_int("XLA_COORDINATOR_PORT"),
            "job_id": stated.job_id,
        }
        world = cls(
            **{name: found.value for name, found in fields.items() if found},
            sources={name: found.variable if found else _DEFAULT for name, found in fields.items()},
        )
        world._check()
        return world

    def _check(self) -> None:
        for name in ("rank", "size", "local_rank", "local_size", "port"):
            if type(getattr(self, name)) is not int:
                raise InvalidArgumentError(
                    f"{name} is {shown(getattr(self, name))}.", hint="Give an int."
                )
        for index, count in (("local_rank", "local_size"), ("rank", "size")):
            if not 0 <= getattr(self, index) < getattr(self, count):
                raise _contradiction(
                    f"rank {self._shown(index)} is outside a group of {self._shown(count)}",
                    self._variable(index) or self._variable(count),
                )
        if self.local_size > self.size:
            raise _contradiction(
                f"this host runs {self._shown('local_size')} of only {self._shown('size')} "
                "processes",
                self._variable("local_size"),
            )
        if self.size > MAX_SIZE:
            raise InvalidArgumentError(
                f"The job has {self._shown('size')} processes.",
                hint=f"Give at most {MAX_SIZE:,}.",
                variable=self._variable("size"),
            )
        if not 0 < self.port < 65536:
            raise InvalidArgumentError(
                f"The coordinator's port is {self._shown('port')}.",
                hint="Give one from 1 to 65535.",
                variable=self._variable("port"),
            )

    def _is_default(self, name: str) -> bool:
        """Return whether `from_env` found no variable for this field."""
        return self.sources.get(name) == _DEFAULT

    def _variable(self, name: str) -> str | None:
        """Return the variable that gave this field, or None."""
        return None if self._is_default(name) else self.sources.get(name)

    def _is_stated(self, name: str) -> bool:
        return self._variable(name) is not None

    def _shown(self, name: str) -> str:
        source = f"no {_USUAL_VARIABLES[name]}" if self._is_default(name) else self._variable(name)
        value = getattr(self, name)
        text = value[:300] if isinstance(value, str) else shown(value)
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
    if (own.size and own.size.value == 1) or not (scheduler := scheduler_placement()):
        return own
    # Local ranks are not compared: a script may set each to 0, and all ranks must decide alike.
    pairs = [(own.rank, scheduler.rank), (own.size, scheduler.size)]
    if own.local_rank and not own.rank:
        pairs.append((own.local_size, scheduler.local_size))
    for mine, theirs in pairs:
        if mine and theirs and mine.value != theirs.value:
            # A launcher that the scheduler started, such as torchrun, has ranks of its own.
            if size and (own.rank or own.local_rank):
                return own
            raise _contradiction(f"{mine} is not {theirs}", mine.variable)
    merged: list[Any] = [mine or theirs for mine, theirs in zip(own, scheduler, strict=True)]
    return Placement(*merged)


def _torchrun_job() -> Stated[str] | None:
    if not (run := read_text("TORCHELASTIC_RUN_ID")):
        return None
    # The id is "none" unless the user chose one, but two jobs on a host cannot share the port.
    port = read_text("MASTER_PORT")
    return Stated(f"{run.value}:{port.value}", run.variable) if port else run


def _contradiction(problem: str, variable: str | None) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"The job's variables contradict each other: {problem}.",
        hint="Set RANK, WORLD_SIZE, LOCAL_RANK and LOCAL_WORLD_SIZE together, or unset them all.",
        variable=variable,
    )

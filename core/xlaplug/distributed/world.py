from dataclasses import dataclass
from typing import NamedTuple, Self

from xlaplug.errors import InvalidArgumentError
from xlaplug.host import getenv
from xlaplug.options.values import parse_int

SIZE_VARIABLES = ("WORLD_SIZE", "PJRT_LOCAL_PROCESS_COUNT", "LOCAL_WORLD_SIZE")


@dataclass(frozen=True, kw_only=True)
class World:
    """This process's rank among all of the job's processes, and among those on its host."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1

    @classmethod
    def from_env(cls) -> Self:
        """Read torchrun's and PyTorch/XLA's variables. With none, this process is alone."""
        local_rank = _read("PJRT_LOCAL_PROCESS_RANK", "LOCAL_RANK") or _Count(0, "no LOCAL_RANK")
        local_size = _read("PJRT_LOCAL_PROCESS_COUNT", "LOCAL_WORLD_SIZE") or _Count(
            1, "no LOCAL_WORLD_SIZE"
        )
        rank = _read("RANK") or local_rank
        size = _read("WORLD_SIZE") or local_size
        for index, count in ((local_rank, local_size), (rank, size)):
            if not 0 <= index.value < count.value:
                raise _contradiction(f"rank {index} is outside a group of {count}")
        if local_size.value > size.value:
            raise _contradiction(f"this host runs {local_size} of only {size} processes")
        return cls(
            rank=rank.value,
            size=size.value,
            local_rank=local_rank.value,
            local_size=local_size.value,
        )


class _Count(NamedTuple):
    value: int
    source: str

    def __str__(self) -> str:
        return f"{self.value} ({self.source})"


def _read(*variables: str) -> _Count | None:
    for variable in variables:
        if text := getenv(variable):
            try:
                return _Count(parse_int(text), variable)
            except ValueError:
                raise InvalidArgumentError(
                    f"{variable} is {text!r}, which is not an integer. Correct or unset it."
                ) from None
    return None


def _contradiction(problem: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"The job's variables contradict each other: {problem}. Set RANK, WORLD_SIZE, LOCAL_RANK "
        "and LOCAL_WORLD_SIZE together, or unset them all."
    )

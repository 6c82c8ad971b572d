from dataclasses import dataclass


@dataclass(frozen=True)
class Outcome:
    """How a job ended. `statuses` go by local rank, and are negative for a signal."""

    statuses: list[int]
    failed_rank: int | None = None
    stopped_by: int | None = None
    message: str | None = None
    exit_status: int = 0


def as_exit_status(status: int) -> int:
    return 128 - status if status < 0 else status

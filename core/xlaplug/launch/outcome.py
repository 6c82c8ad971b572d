import signal
from dataclasses import dataclass


@dataclass(frozen=True)
class Outcome:
    """How a job ended. `statuses` go by local rank, and are negative for a signal."""

    statuses: list[int]
    failed_rank: int | None = None
    stopped_by: int | None = None
    message: str | None = None
    exit_status: int = 0


def signal_name(number: int) -> str:
    return next((known.name for known in signal.Signals if known == number), f"signal {number}")


def describe_status(status: int) -> str:
    return f"was killed by {signal_name(-status)}" if status < 0 else f"exited with status {status}"


def as_exit_status(status: int) -> int:
    return 128 - status if status < 0 else status

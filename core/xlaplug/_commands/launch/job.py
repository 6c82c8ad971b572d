"""The launcher's side: it starts the supervisor, forwards signals, and waits for the outcome."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

from xlaplug import errors
from xlaplug._base.isolation.bootstrap import python_command
from xlaplug._base.isolation.parent import describe_status
from xlaplug._commands.launch.plan import Plan
from xlaplug._distributed.coordinator.config import seconds

DEFAULT_GRACE = 5.0


@dataclass(frozen=True)
class Outcome:
    """How a job ended. `statuses` are ordered by local rank, and are negative for a signal."""

    statuses: list[int]
    failed_rank: int | None = None
    stopped_by: int | None = None
    message: str | None = None
    exit_status: int = 0
    killed_ranks: list[int] = field(default_factory=list)


def run_job(
    plan: Plan, command: Sequence[str], grace: float, *, stdout: int = 1
) -> tuple[Outcome, errors.Error | None]:
    """Return how the job ended, and the error whose text is `Outcome.message`."""
    request = {
        "command": list(command),
        "first_rank": plan.ranks[0].rank,
        "variables": [rank.variables for rank in plan.ranks],
        "grace": seconds(grace, DEFAULT_GRACE),
        "stdout": stdout,
    }
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    try:
        answers, status = _supervise(json.dumps(request).encode())
    except OSError as failure:
        raise errors.UnavailableError(
            f"Cannot start the job: {failure}.",
            hint="Check the limits on processes and open files.",
        ) from failure

    error = errors.Error._from_data(data) if (data := answers.get("error")) else None
    if "outcome" in answers:
        return Outcome(**answers["outcome"], message=str(error) if error else None), error
    # If the supervisor died, the ranks died with it, but the processes that they started did not.
    for pid in answers.get("pids", ()):
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
    raise error or errors.AbortedError(
        f"The process that supervises the ranks {describe_status(status)}, which ended them.",
        hint="See the output above, or check the system's log for a lack of memory.",
    )


def _supervise(request: bytes) -> tuple[dict[str, Any], int]:
    """Return the supervisor's answers and its exit status."""
    ours, theirs = socket.socketpair()
    arguments = {"descriptor": theirs.fileno(), "request_size": len(request)}
    with theirs:
        supervisor = subprocess.Popen(
            python_command(f"{__package__}.supervisor:main", arguments),
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )

    def forward(number: int, _: object) -> None:
        with suppress(OSError):
            ours.send(bytes([number]), socket.MSG_NOSIGNAL)

    answers: dict[str, Any] = {}
    with ExitStack() as stack, suppress(ConnectionError):
        stack.callback(supervisor.wait)
        stack.enter_context(ours).sendall(request, socket.MSG_NOSIGNAL)
        for number in _signals_to_forward():
            stack.callback(signal.signal, number, signal.signal(number, forward) or signal.SIG_DFL)
        for line in stack.enter_context(ours.makefile("rb")):
            answers |= json.loads(line)
    return answers, supervisor.returncode


def _signals_to_forward() -> list[int]:
    if threading.current_thread() is not threading.main_thread():
        return []
    is_under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([] if is_under_nohup else [signal.SIGHUP])]

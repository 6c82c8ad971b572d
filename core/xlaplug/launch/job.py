"""The launcher's side: it starts the supervisor, passes signals on, and waits for the outcome."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from xlaplug import errors
from xlaplug.coordinator.config import seconds
from xlaplug.isolation.bootstrap import python_command
from xlaplug.isolation.parent import cannot_start, describe_status
from xlaplug.launch.outcome import Outcome
from xlaplug.launch.plan import Plan

DEFAULT_GRACE = 5.0


def run_job(plan: Plan, command: Sequence[str], grace: float, *, stdout: int = 1) -> Outcome:
    return run_ranks(plan, command, grace, stdout)[0]


def run_ranks(
    plan: Plan, command: Sequence[str], grace: float, stdout: int = 1
) -> tuple[Outcome, errors.Error | None]:
    """Return how the job ended, and the error of which `Outcome.message` is the text."""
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

    if "outcome" in answers:
        error = answers["error"] and errors.Error._from_data(answers["error"])
        return Outcome(**answers["outcome"]), error
    if "cannot_start" in answers:
        raise cannot_start(command[0], answers["errno"], answers["cannot_start"])
    # The ranks died with their parent, but what they had started did not.
    for pid in answers.get("pids", ()):
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
    raise errors.AbortedError(
        f"The process that supervises the ranks {describe_status(status)}, which ended them.",
        hint="See the output above, or the system's log for a lack of memory.",
    )


def _supervise(request: bytes) -> tuple[dict[str, Any], int]:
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
    try:
        with ours, ours.makefile("rb") as lines, suppress(ConnectionError):
            ours.sendall(request, socket.MSG_NOSIGNAL)
            with _handling_signals(forward):
                for line in lines:
                    answers |= json.loads(line)
    finally:
        status = supervisor.wait()
    return answers, status


@contextmanager
def _handling_signals(handler: Callable[[int, object], None]) -> Iterator[None]:
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Under nohup it stays ignored.
        numbers.append(signal.SIGHUP)
    if threading.current_thread() is not threading.main_thread():
        numbers = []
    previous = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, restored in previous.items():
            signal.signal(number, signal.SIG_DFL if restored is None else restored)

"""Runs a framework in a child process of the examined Python, and reads how that ended."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Collection, Mapping
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import IO, Any

from xlaplug._base.isolation.parent import describe_status, fatal_lines, read_answers, read_tail
from xlaplug._base.log import logger
from xlaplug._doctor.frameworks import script
from xlaplug._doctor.frameworks.failure import MAX_QUOTED, Failure, frames_in
from xlaplug._doctor.inventory import Inventory
from xlaplug.checks._interpreter import script_command

# The cache would leave files, and our debug lines would be taken for the framework's last output.
_VARIABLES = {"JAX_ENABLE_COMPILATION_CACHE": "false", "XLAPLUG_DEBUG": "0"}
_WRITE_FILES = {
    *("JAX_DUMP_IR_TO", "PT_XLA_DEBUG_FILE", "XLA_FNTRACKER_FILE", "XLA_METRICS_FILE"),
    *("XLA_PERSISTENT_CACHE_PATH", "XLA_SAVE_TENSORS_FILE", "XLA_SAVE_HLO_FILE"),
}


class FrameworkChild:
    """Imports `module` at once, since that is slow, but uses no chip until `release` allows it."""

    def __init__(
        self,
        inventory: Inventory,
        variables: Mapping[str, str],
        stack: ExitStack,
        request: Mapping[str, Any],
        without: Collection[str] = (),
    ) -> None:
        self.inventory, self._variables, self._request = inventory, variables, request
        self._answers, self._log, self._stack = (_temporary_file(stack) for _ in range(3))
        own = dict(_VARIABLES)
        if request["module"] == "torch_xla":
            # Its import creates the folder of torch's cache, and at times a temporary file.
            scratch = stack.enter_context(tempfile.TemporaryDirectory())
            own |= {"TMPDIR": scratch, "TORCHINDUCTOR_CACHE_DIR": scratch}
        kept = {k: v for k, v in os.environ.items() if k not in _WRITE_FILES and k not in without}
        descriptors = [self._answers.fileno(), self._stack.fileno()]
        command = script_command(inventory.python.executable, script)
        self._process = subprocess.Popen(
            [*command, str(descriptors[0]), json.dumps({**request, "stack": descriptors[1]})],
            env={**kept, **variables, **own},
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=self._log,
            pass_fds=descriptors,
            bufsize=0,
        )
        stack.enter_context(self._process)
        stack.callback(self._process.kill)

    def release(self, *, may_use_chips: bool) -> None:
        assert self._process.stdin
        with suppress(OSError, ValueError), self._process.stdin as pipe:
            pipe.write(b"\n" if may_use_chips else b"")

    @cached_property
    def status(self) -> int | None:
        """Wait for the child, and return its status. A child that hangs is ended, and has None."""
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(self.inventory.request.timeout)
        # The child writes its stack on this signal.
        self._process.send_signal(signal.SIGABRT)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self._process.kill()
        return None

    @cached_property
    def answers(self) -> dict[str, Any]:
        logger.debug("The child for %s has the status %s.", self._request["module"], self.status)
        if self.inventory.request.verbose:
            sys.stderr.write(self.log)
        return read_answers(self._answers)

    @cached_property
    def log(self) -> str:
        return read_tail(self._log)

    @cached_property
    def last_output(self) -> str:
        return " ".join(fatal_lines(self.log) or self.log.strip().splitlines()[-1:])

    def failure(self) -> Failure:
        """Describe the exception, crash or hang that ended the child."""
        if raised := self.answers.get("failure"):
            return Failure.of_exception(raised, self.log)
        output = self.last_output[:MAX_QUOTED]
        if self.status is None:
            summary = f"no answer within {self.inventory.request.timeout:g} s"
        else:
            summary = f"it {describe_status(self.status)}" + (output and f": {output}")
        return Failure(
            summary,
            output,
            self.log,
            traceback=self.log if self.status == 1 else "",
            stack=frames_in(read_tail(self._stack))[::-1],
            status=self.status,
            loading=self.answers.get("loading"),
        )

    def logged_failures(self) -> list[Failure]:
        """Return the exceptions that the framework caught and only logged."""
        return [Failure.of_exception(x, self.log) for x in self.answers.get("logged", ())]

    def imports_without(self, variables: Collection[str]) -> bool:
        """Return whether the import succeeds in a new child that lacks these variables."""
        with ExitStack() as stack:
            child = FrameworkChild(self.inventory, self._variables, stack, self._request, variables)
            child.release(may_use_chips=False)
            return "version" in child.answers


def _temporary_file(stack: ExitStack) -> IO[bytes]:
    return stack.enter_context(tempfile.TemporaryFile())

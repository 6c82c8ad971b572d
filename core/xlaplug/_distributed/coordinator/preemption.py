"""After a SIGTERM to any rank, all ranks agree on a step that none has reached yet.

jaxlib's manager is not used: it never restores the SIGTERM handler, and it holds the GIL while it
waits for a rank that may be dead.
"""

import os
import signal
import threading
from contextlib import suppress

from xlaplug import errors
from xlaplug._distributed.coordinator.barrier import Barriers
from xlaplug._distributed.coordinator.config import Deadline
from xlaplug._distributed.coordinator.jaxlib_service import FOREVER


class PreemptionSync:
    def __init__(self, barriers: Barriers) -> None:
        self._membership = barriers.membership
        self._barriers = barriers
        self._last_step = -(2**63)
        self._agreed_step: int | None = None
        self._failure: errors.Error | None = None
        self._step_lock = threading.Lock()
        self._previous_handler = signal.signal(signal.SIGTERM, self._on_sigterm)
        # A forked worker that ignored SIGTERM could not be terminated by its pool.
        os.register_at_fork(after_in_child=self.stop)
        threading.Thread(target=self._agree, name="xlaplug-preemption", daemon=True).start()

    def reached(self, step: int) -> bool:
        if signal.getsignal(signal.SIGTERM) != self._on_sigterm:
            raise errors.FailedPreconditionError(
                "The SIGTERM handler of preemption sync has been replaced.",
                hint="Remove that call of signal.signal, or make it before Coordinator.start.",
            )
        with self._step_lock:
            self._last_step = step
            if self._agreed_step is not None and step >= self._agreed_step:
                self._agreed_step = None
                return True
        if self._failure:
            raise self._failure
        self._membership.check()
        return False

    def stop(self) -> None:
        if signal.getsignal(signal.SIGTERM) == self._on_sigterm:
            with suppress(ValueError):  # Only the main thread may set a handler.
                signal.signal(signal.SIGTERM, self._previous_handler or signal.SIG_DFL)

    def _on_sigterm(self, *_: object) -> None:
        self._membership.control.send("preempt")

    def _agree(self) -> None:
        membership = self._membership
        if membership.wait(lambda: membership.received["preempt"], Deadline(FOREVER)):
            with self._step_lock:
                try:
                    name, timeout = b"xlaplug's preemption sync", membership.config.timeout
                    self._agreed_step = self._barriers.wait(name, timeout, self._last_step) + 1
                except errors.Error as failure:
                    self._failure = failure._with_context(
                        "A rank got SIGTERM, but no step can be agreed on. ",
                        hint="Catch this error to save this rank's state.",
                    )

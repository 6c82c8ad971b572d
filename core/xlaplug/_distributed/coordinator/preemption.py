"""After a SIGTERM to any rank, all ranks agree on a step that none has reached yet.

jaxlib's manager is not used: it never restores the SIGTERM handler, and it holds the GIL while it
waits for a rank that may be dead.
"""

import os
import queue
import signal
import threading
from contextlib import suppress

from xlaplug import errors
from xlaplug._distributed.coordinator.jaxlib_service import FOREVER
from xlaplug._distributed.coordinator.keys import Keys


class PreemptionSync:
    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self._last_step = -(2**63)
        self._agreed_step: int | None = None
        self._failure: errors.Error | None = None
        self._step_lock = threading.Lock()
        self._signals: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._previous_handler = signal.signal(signal.SIGTERM, self._on_sigterm)
        # A forked worker that ignored SIGTERM could not be terminated by its pool.
        os.register_at_fork(after_in_child=self.stop)
        for work in (self._announce, self._agree):
            threading.Thread(target=work, name="xlaplug-preemption", daemon=True).start()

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
        self._keys.membership.check()
        return False

    def stop(self) -> None:
        self._signals.put(False)
        if signal.getsignal(signal.SIGTERM) == self._on_sigterm:
            with suppress(ValueError):  # Only the main thread may set a handler.
                signal.signal(signal.SIGTERM, self._previous_handler or signal.SIG_DFL)

    def _on_sigterm(self, *_: object) -> None:
        # A handler may interrupt code that holds a lock. SimpleQueue is safe in that case.
        self._signals.put(True)

    def _announce(self) -> None:
        if self._signals.get():
            with suppress(errors.Error):
                self._keys.put(b"notice", b"")

    def _agree(self) -> None:
        keys, membership = self._keys, self._keys.membership
        world = membership.config.world
        with suppress(errors.Error):
            keys.wait_for(b"notice", FOREVER)
        with self._step_lock:
            try:
                membership.check()
                keys.folder(b"steps").put(b"%d" % world.rank, b"%d" % self._last_step)
                if keys.add(b"count", 1) == world.size:
                    furthest = max(map(int, keys.folder(b"steps").items().values()))
                    keys.put(b"agreed", b"%d" % (furthest + 1))
                timeout = membership.config.timeout
                if agreed := keys.wait_for(b"agreed", timeout, membership.has_departure):
                    self._agreed_step = int(agreed)
                elif (departed := membership.first_departed) is not None:
                    raise errors.RankFailedError(
                        f"A rank got SIGTERM, but rank {departed} has left, so no step can be "
                        "agreed on.",
                        departed,
                        hint="Catch this error to save this rank's state.",
                    )
                else:
                    raise errors.DeadlineExceededError(
                        "A rank got SIGTERM, but not all ranks reported their step in time.",
                        hint="Check whether a rank is paused.",
                    )
            except errors.Error as failure:
                self._failure = failure

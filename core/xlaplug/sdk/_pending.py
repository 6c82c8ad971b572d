"""A call whose results are a future."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from xlaplug.sdk._runner import Runner


class PendingResults:
    """Collects a call's results as soon as its future has them, and hands them to the library."""

    def __init__(self, runner: "Runner", future: Future[Any], arguments: Sequence[Any]) -> None:
        self._runner, self._arguments = runner, arguments
        self._collected: Future[tuple[Any, ...]] = Future()
        self._has_subscriber = False
        future.add_done_callback(self._collect)

    def subscribe(self, complete: Callable[[Any], object]) -> None:
        self._collected.add_done_callback(lambda done: complete(done.result))
        self._has_subscriber = True

    def _collect(self, done: Future[Any]) -> None:
        # The future keeps its callback for as long as it lives, but must not keep the arguments.
        runner, arguments, self._arguments = self._runner, self._arguments, ()
        try:
            results = runner.checked(done.result())
        except BaseException as failure:
            self._collected.set_exception(failure)
            return
        shared = runner.shared(results, arguments, counts_references=False)
        del arguments
        if shared:
            # This may be the thread that the backend's to_host() would wait for.
            threading.Thread(target=self._finish, args=(results, shared), daemon=True).start()
        else:
            self._finish(results, shared)

    def _finish(self, results: list[Any], shared: Sequence[int]) -> None:
        try:
            if not self._runner.own_arrays:
                # A subscriber copies the results at once. Until then, they must not change.
                keep = np.asarray if self._has_subscriber else np.array
                results = [keep(x, order="C") for x in results]
            finished = self._runner.with_copies(results, shared)
        except BaseException as failure:
            self._collected.set_exception(failure)
        else:
            self._collected.set_result(finished)

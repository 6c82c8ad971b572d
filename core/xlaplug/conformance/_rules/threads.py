"""Calls from several threads at once."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np

from xlaplug.conformance._harness import Harness, X
from xlaplug.conformance._registry import rule

_THREADS = 4


def _on_threads(work: Callable[[int], None], repeats: int) -> None:
    start = Barrier(_THREADS)

    def repeat(thread: int) -> None:
        start.wait()
        for turn in range(repeats):
            work(thread * repeats + turn)

    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(repeat, range(_THREADS)))


@rule(1, "Threads put and read arrays concurrently.")
def transfers(h: Harness) -> None:
    def work(n: int) -> None:
        array = np.full(2**15, n, np.int32)
        h.expect_value(h.put(array), array, "One thread's array")

    _on_threads(work, 30)


@rule(2, "Threads read one buffer concurrently.")
def shared_buffer(h: Harness) -> None:
    buffer = h.put(X)
    _on_threads(lambda _: h.expect_value(buffer, X, "The array"), 30)


@rule(3, "Threads run one executable concurrently.")
def calls(h: Harness) -> None:
    loaded = h.compile()
    _on_threads(lambda n: h.expect_value(h.run(loaded, h.put(X + n)), 2 * (X + n), "A result"), 30)


@rule(4, "Threads compile concurrently.")
def compiles(h: Harness) -> None:
    def work(n: int) -> None:
        array = np.ones(n + 1, np.float32)
        h.expect_results("%0 = stablehlo.add %a, %a : $a", [array], [array + array])

    _on_threads(work, 1)


@rule(5, "A buffer can be read and destroyed on a thread that did not create it.")
def handover(h: Harness) -> None:
    buffers = [h.put(X + n) for n in range(_THREADS)]

    def work(n: int) -> None:
        h.expect_value(buffers[n], X + n, "The array")
        h.destroy(buffers[n])

    _on_threads(work, 1)

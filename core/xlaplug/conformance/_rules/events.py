"""Waiting for work, and callbacks."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

from xlaplug.conformance._expect import PluginError, Unsupported, expect, expect_equal
from xlaplug.conformance._harness import Harness, X, poll_until
from xlaplug.conformance._registry import Needs, rule


def _ready_event(h: Harness, buffer: int) -> int:
    return h.own("Event", h.api("Buffer_ReadyEvent", buffer).event)


def _failed_event(h: Harness) -> int:
    buffer = h.deleted_buffer()
    try:
        event = _ready_event(h, buffer)
    except PluginError:
        raise Unsupported("A deleted buffer gives no event, so no event can fail.") from None
    if not (error := h.api.error_of("Event_Await", event)):
        raise Unsupported("A deleted buffer's event succeeds, so no event can fail.")
    h.api.consume(error)
    return event


def _slow_read(h: Harness) -> tuple[int, Callable[[], bool]]:
    """Return a read's event, and a function that says whether its last element has arrived."""
    array = np.arange(2**21, dtype=np.int32)
    target = np.zeros_like(array)
    event = h.own("Event", h.start_read(h.put(array), target, [0]))
    return event, lambda: bool(target[-1] == array[-1])


def _on_ready(h: Harness, event: int, action: Callable[[], object] = lambda: None) -> list[int]:
    """Return a list to which each callback adds its error, or -1 if `user_arg` is wrong."""
    calls: list[int] = []

    def callback(error: int, user_arg: int) -> None:
        action()
        calls.append(error if user_arg == 0x5EED else -1)

    h.api("Event_OnReady", event, callback=h.callback(callback), user_arg=0x5EED)
    return calls


@rule(1, "An event that was awaited is ready, and can be awaited again.")
def ready_after_await(h: Harness) -> None:
    event = _ready_event(h, h.put(X))
    for _ in range(2):
        h.api("Event_Await", event)
        expect(h.api("Event_IsReady", event).is_ready, "The event is not ready.")


@rule(2, "An event that succeeded has no error.")
def no_error(h: Harness) -> None:
    event = _ready_event(h, h.put(X))
    h.api("Event_Await", event)
    h.api("Event_Error", event)


@rule(3, "An event becomes ready without being awaited, and only once its work is done.")
def polling(h: Harness) -> None:
    event, has_arrived = _slow_read(h)
    poll_until(lambda: h.api("Event_IsReady", event).is_ready)
    was_done = has_arrived()
    expect(h.api("Event_IsReady", event).is_ready, "The event never became ready.")
    expect(was_done, "The event was ready before the read had written its last element.")


@rule(4, "A callback on an event that is ready is called once, with its argument and no error.")
def late_callback(h: Harness) -> None:
    event = _ready_event(h, h.ready(h.put(X)))
    calls = _on_ready(h, event)
    poll_until(lambda: calls)
    time.sleep(0.02)
    expect_equal(calls, [0], "The list of errors that the callback received")


@rule(5, "A callback on pending work is called once, after that work is done.")
def early_callback(h: Harness) -> None:
    event, has_arrived = _slow_read(h)
    seen: list[bool] = []
    calls = _on_ready(h, event, lambda: seen.append(has_arrived()))
    h.api("Event_Await", event)
    poll_until(lambda: calls)
    expect_equal(len(seen), 1, "The number of calls")
    expect(seen[0], "The callback ran before the read had written its last element.")


@rule(6, "Every callback of an event is called.")
def several_callbacks(h: Harness) -> None:
    event, _ = _slow_read(h)
    calls = [_on_ready(h, event) for _ in range(3)]
    h.api("Event_Await", event)
    poll_until(lambda: all(calls))
    expect_equal(calls, [[0]] * 3, "The list of calls of three callbacks")


@rule(7, "An event that failed is ready.")
def failure_is_ready(h: Harness) -> None:
    expect(h.api("Event_IsReady", _failed_event(h)).is_ready, "The event is not ready.")


@rule(8, "Awaiting a failed event and asking for its error give the same error, each time.")
def failure_repeats(h: Harness) -> None:
    event, answers = _failed_event(h), []
    for name in ("Event_Await", "Event_Error", "Event_Error"):
        error = h.api.error_of(name, event)
        expect(error, f"PJRT_{name} gave no error.")
        answers.append(h.api.consume(error))
    expect(len(set(answers)) == 1, f"The errors are {answers}.")


@rule(9, "The callback of a failed event is given the error.")
def failure_calls_back(h: Harness) -> None:
    calls = _on_ready(h, _failed_event(h))
    poll_until(lambda: calls)
    expect(len(calls) == 1 and calls[0] > 0, f"The callback was called with {calls}.")
    h.api.consume(calls[0])


@rule(10, "An event stays valid after its buffer is destroyed, and the other way round.")
def outlives_buffer(h: Harness) -> None:
    first, second = h.put(X), h.put(X)
    event = _ready_event(h, h.ready(first))
    h.destroy(first)
    h.destroy(_ready_event(h, second))
    h.api("Event_Await", event)
    h.expect_value(second, X, "The array")


@rule(11, "Destroying a null event does nothing.", Needs.INITIALIZED)
def destroy_null(h: Harness) -> None:
    h.api("Event_Destroy", 0)


@rule(12, "A callback may destroy its own event, as frameworks do.")
def destroyed_in_callback(h: Harness) -> None:
    for event in (_ready_event(h, h.ready(h.put(X))), _slow_read(h)[0]):
        calls = _on_ready(h, event, partial(h.destroy, event))
        poll_until(calls.copy)
        expect_equal(calls, [0], "The list of errors that the callback received")

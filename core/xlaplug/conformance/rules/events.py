import time
from functools import partial

import numpy as np

from xlaplug.conformance.bench import Array, Bench, X, expect_same
from xlaplug.conformance.raw import Refusal, Unsupported, expect, expect_equal, make
from xlaplug.conformance.registry import Needs, rule


def _event(b: Bench, buffer: int) -> int:
    return b.own("Event", b.api("Buffer_ReadyEvent", buffer=buffer).event)


def _failed(b: Bench) -> int:
    buffer = b.ready(b.put(X))
    b.api("Buffer_Delete", buffer=buffer)
    try:
        event = _event(b, buffer)
    except Refusal:
        raise Unsupported("A deleted buffer gives no event, so none can be made to fail.") from None
    if not (error := b.api.send("Event_Await", make("Event_Await", event=event))):
        raise Unsupported("A deleted buffer's event succeeds, so none can be made to fail.")
    b.api.consume(error)
    return event


def _slow_read(b: Bench) -> tuple[int, Array, Array]:
    array = np.arange(2**21, dtype=np.int32)
    room = np.zeros_like(array)
    return b.own("Event", b.start_read(b.put(array), room, [0])), room, array


@rule(1, "An event that was awaited is ready, and can be awaited again.")
def ready_after_await(b: Bench) -> None:
    event = _event(b, b.put(X))
    for _ in range(2):
        b.api("Event_Await", event=event)
        expect(b.api("Event_IsReady", event=event).is_ready, "It says that it is not ready.")


@rule(2, "An event that succeeded has no error.")
def no_error(b: Bench) -> None:
    event = _event(b, b.put(X))
    b.api("Event_Await", event=event)
    b.api("Event_Error", event=event)


@rule(3, "An event becomes ready without being awaited, and only once its work is done.")
def polling(b: Bench) -> None:
    event, room, array = _slow_read(b)
    b.soon(lambda: b.api("Event_IsReady", event=event).is_ready)
    last = room[-1:].copy()
    expect(b.api("Event_IsReady", event=event).is_ready, "It never became ready.")
    expect_same(last, array[-1:], "The last element, when the read was ready,")


@rule(4, "A callback on an event that is ready is called once, with its argument and no error.")
def late_callback(b: Bench) -> None:
    event = _event(b, b.ready(b.put(X)))
    calls = b.on_ready(event)
    b.soon(lambda: calls)
    time.sleep(0.02)
    expect_equal(calls, [0], "The list of errors that it was called with")


@rule(5, "A callback on pending work is called once, after that work is done.")
def early_callback(b: Bench) -> None:
    event, room, array = _slow_read(b)
    seen: list[int] = []
    calls = b.on_ready(event, lambda: seen.append(room[-1]))
    b.api("Event_Await", event=event)
    b.soon(lambda: calls)
    expect_equal(seen, [array[-1]], "The last element, at each call,")


@rule(6, "Every callback of an event is called.")
def several_callbacks(b: Bench) -> None:
    event, _, _ = _slow_read(b)
    calls = [b.on_ready(event) for _ in range(3)]
    b.api("Event_Await", event=event)
    b.soon(lambda: all(calls))
    expect_equal(calls, [[0]] * 3, "The calls of three callbacks")


@rule(7, "An event that failed is ready.")
def failure_is_ready(b: Bench) -> None:
    expect(b.api("Event_IsReady", event=_failed(b)).is_ready, "It says that it is not.")


@rule(8, "Awaiting a failed event and asking for its error give the same error, each time.")
def failure_repeats(b: Bench) -> None:
    event, answers = _failed(b), []
    for name in ("Event_Await", "Event_Error", "Event_Error"):
        error = b.api.send(name, make(name, event=event))
        expect(error, f"PJRT_{name} gave no error.")
        answers.append(b.api.consume(error))
    expect(len(set(answers)) == 1, f"They are {answers}.")


@rule(9, "The callback of a failed event is given the error.")
def failure_calls_back(b: Bench) -> None:
    calls = b.on_ready(_failed(b))
    b.soon(lambda: calls)
    expect(len(calls) == 1 and calls[0] > 0, f"It was called with {calls}.")
    b.api.consume(calls[0])


@rule(10, "An event outlives its buffer, and a buffer its event.")
def outlives_buffer(b: Bench) -> None:
    first, second = b.put(X), b.put(X)
    event = _event(b, b.ready(first))
    b.destroy(first)
    b.destroy(_event(b, second))
    b.api("Event_Await", event=event)
    b.expect_value(second, X, "The array")


@rule(11, "Destroying a null event does nothing.", Needs.INITIALIZED)
def destroy_null(b: Bench) -> None:
    b.api("Event_Destroy", event=0)


@rule(12, "A callback may destroy its own event, as frameworks do.")
def destroyed_in_callback(b: Bench) -> None:
    for event in (_event(b, b.ready(b.put(X))), _slow_read(b)[0]):
        calls = b.on_ready(event, partial(b.destroy, event))
        b.soon(calls.copy)
        expect_equal(calls, [0], "The list of errors that it was called with")

"""Arrays and programs on several devices of one client."""

import numpy as np

from xlaplug.conformance._expect import expect, expect_equal, expect_error
from xlaplug.conformance._harness import Array, Harness, X, make_program
from xlaplug.conformance._optimized import shards_of, stated_shardings
from xlaplug.conformance._registry import rule

_ALL_REDUCE = """%0 = "stablehlo.all_reduce"(%a) ({
  ^bb0(%x: tensor<f32>, %y: tensor<f32>):
    %sum = stablehlo.add %x, %y : tensor<f32>
    stablehlo.return %sum : tensor<f32>
}) {replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : ($a) -> $a"""
_SPLIT, _REPLICATED = (f'{{mhlo.sharding = "{{{x}}}"}}' for x in ("devices=[2]0,1", "replicated"))


def _expect_on(h: Harness, buffer: int, device: int, wanted: Array) -> None:
    expect(h.api("Buffer_Device", buffer).device == device, "The buffer is on another device.")
    h.expect_value(buffer, wanted, f"The array on device {h.id_of(device)}")


@rule(1, "Each device keeps its own array.")
def separate_memory(h: Harness) -> None:
    buffers = [h.put(X + n, device=device) for n, device in enumerate(h.several_devices())]
    for n, buffer in enumerate(buffers):
        _expect_on(h, buffer, h.devices[n], X + n)


@rule(2, "A copy to another device is on that device, and outlives its source.")
def copy(h: Harness) -> None:
    source, target = h.put(X), h.several_devices()[-1]
    copied = h.own("Buffer", h.api("Buffer_CopyToDevice", source, dst_device=target).dst_buffer)
    h.expect_value(source, X, "The source")
    h.destroy(source)
    h.put(-X)
    _expect_on(h, copied, target, X)


@rule(3, "A program runs on whichever device it was compiled for.")
def runs_anywhere(h: Harness) -> None:
    device = h.several_devices()[-1]
    _expect_on(h, h.run(h.compile(devices=[device]), h.put(X, device=device)), device, X + X)


@rule(4, "An argument on another device is an error.")
def wrong_device(h: Harness) -> None:
    loaded = h.compile()
    with expect_error("An argument on another device"):
        h.ready(h.run(loaded, h.put(X, device=h.several_devices()[1])))


@rule(5, "Replicas run in the order of their assignment, each on its own arguments.")
def replicas(h: Harness) -> None:
    devices = h.several_devices()[1::-1]
    body = "%0 = stablehlo.add %a, %a : $a\n%1 = stablehlo.replica_id : $1"
    loaded = h.compile(make_program(body, [X], [X, np.array(0, np.uint32)]), devices)
    count = h.api("Executable_NumReplicas", h.executable_of(loaded)).num_replicas
    expect_equal(count, 2, "The number of replicas")
    rows = [[h.put(X + n, device=device)] for n, device in enumerate(devices)]
    for n, (double, number) in enumerate(h.run_on_each(loaded, rows, 2)):
        _expect_on(h, double, devices[n], 2 * (X + n))
        _expect_on(h, number, devices[n], np.array(n, np.uint32))


@rule(6, "An all-reduce gives every replica the sum.")
def all_reduce(h: Harness) -> None:
    devices = h.several_devices()[:2]
    loaded = h.compile(make_program(_ALL_REDUCE, [X], [X]), devices)
    rows = [[h.put(X, device=devices[0])], [h.put(X * X, device=devices[1])]]
    for device, (result,) in zip(devices, h.run_on_each(loaded, rows), strict=True):
        _expect_on(h, result, device, X + X * X)


@rule(7, "A partitioned program takes sharded arguments, and can replicate its result.")
def partitions(h: Harness) -> None:
    devices = h.several_devices()[:2]
    marks = {"a": _SPLIT, "0": _REPLICATED}
    code = make_program("%0 = stablehlo.reverse %a, dims = [0] : $a", [X], [X], marks)
    loaded = h.compile(code, devices, partitioned=True)
    count = h.api("Executable_NumPartitions", h.executable_of(loaded)).num_partitions
    expect_equal(count, 2, "The number of partitions")
    rows = [[h.put(X[:4], device=devices[0])], [h.put(X[4:], device=devices[1])]]
    for device, (result,) in zip(devices, h.run_on_each(loaded, rows), strict=True):
        _expect_on(h, result, device, X[::-1])


@rule(8, "Each device has a completion event, which fires.")
def completion(h: Harness) -> None:
    devices, events = h.several_devices()[:2], np.zeros(2, np.uintp)
    rows = [[h.put(X, device=x)] for x in devices]
    h.run_on_each(h.compile(devices=devices), rows, device_complete_events=events)
    for event in events.tolist():
        h.wait(event)


@rule(9, "A partitioned program's optimized form states how its arguments and results are sharded.")
def states_shardings(h: Harness) -> None:
    devices, halves = h.several_devices()[:2], np.split(X, 2)
    # The second result has no mark, so the plugin chooses, as for a jit without out_shardings.
    body = "%0 = stablehlo.add %a, %b : $a\n%1 = stablehlo.subtract %a, %b : $a"
    inputs, outputs = [X, X * X], [X + X * X, X - X * X]
    code = make_program(body, inputs, outputs, {"a": _SPLIT, "b": _REPLICATED, "0": _SPLIT})
    loaded = h.compile(code, devices, partitioned=True)
    parameters, results = stated_shardings(*h.optimized_program(h.executable_of(loaded)))
    expect_equal(len(parameters), 2, "The number of shardings of parameters")
    expect_equal(len(results), 2, "The number of shardings of results")
    for subject, stated, marked in (
        ("parameter 0", parameters[0], halves),
        ("parameter 1", parameters[1], [X, X]),
        ("result 0", results[0], halves),
    ):
        is_same = np.array_equal(shards_of(X, stated), marked)
        expect(is_same, f"The stated sharding of {subject} is not the one that the program marks.")

    rows = [[h.put(x, device=d) for x in (halves[n], inputs[1])] for n, d in enumerate(devices)]
    shards = [
        (row[n], shards_of(outputs[n], results[n])[partition], f"Shard {partition} of result {n}")
        for partition, row in enumerate(h.run_on_each(loaded, rows, 2))
        for n in range(2)
    ]
    for check in (h.expect_type, h.expect_value):
        for buffer, wanted, subject in shards:
            check(buffer, wanted, f"{subject} under its stated sharding")

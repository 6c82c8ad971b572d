import numpy as np

from xlaplug.conformance.bench import Array, Bench, X, function
from xlaplug.conformance.raw import expect, expect_equal, refused
from xlaplug.conformance.registry import rule

_ALL_REDUCE = """%0 = "stablehlo.all_reduce"(%a) ({
  ^bb0(%x: tensor<f32>, %y: tensor<f32>):
    %sum = stablehlo.add %x, %y : tensor<f32>
    stablehlo.return %sum : tensor<f32>
}) {replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : ($a) -> $a"""


def _expect_on(b: Bench, buffer: int, device: int, wanted: Array) -> None:
    expect(b.api("Buffer_Device", buffer=buffer).device == device, "It is on another device.")
    b.expect_value(buffer, wanted, f"The array on device {b.id_of(device)}")


@rule(1, "Each device keeps its own array.")
def separate_memory(b: Bench) -> None:
    buffers = [b.put(X + n, device=device) for n, device in enumerate(b.several_devices())]
    for n, buffer in enumerate(buffers):
        _expect_on(b, buffer, b.devices[n], X + n)


@rule(2, "A copy to another device is there, and outlives its source.")
def copy(b: Bench) -> None:
    source, target = b.put(X), b.several_devices()[-1]
    copied = b.own("Buffer", b.api("Buffer_CopyToDevice", buffer=source, device=target).copy)
    b.expect_value(source, X, "The source")
    b.destroy(source)
    b.put(-X)
    _expect_on(b, copied, target, X)


@rule(3, "A program runs on whichever device it was compiled for.")
def runs_anywhere(b: Bench) -> None:
    device = b.several_devices()[-1]
    _expect_on(b, b.run(b.compile(devices=[device]), b.put(X, device=device))[0], device, X + X)


@rule(4, "An argument on another device is an error.")
def wrong_device(b: Bench) -> None:
    loaded = b.compile()
    with refused("An argument on another device"):
        b.ready(b.run(loaded, b.put(X, device=b.several_devices()[1]))[0])


@rule(5, "Replicas run in the order of their assignment, each on its own arguments.")
def replicas(b: Bench) -> None:
    devices = b.several_devices()[1::-1]
    body = "%0 = stablehlo.add %a, %a : $a\n%1 = stablehlo.replica_id : $1"
    loaded = b.compile(function(body, [X], [X, np.array(0, np.uint32)]), devices)
    expect_equal(
        b.api("Executable_NumReplicas", executable=b.inner(loaded)).count, 2, "Their number"
    )
    rows = [[b.put(X + n, device=device)] for n, device in enumerate(devices)]
    for n, (double, number) in enumerate(b.run_on_each(loaded, rows, 2)):
        _expect_on(b, double, devices[n], 2 * (X + n))
        _expect_on(b, number, devices[n], np.array(n, np.uint32))


@rule(6, "An all-reduce gives every replica the sum.")
def all_reduce(b: Bench) -> None:
    devices = b.several_devices()[:2]
    loaded = b.compile(function(_ALL_REDUCE, [X], [X]), devices)
    rows = [[b.put(X, device=devices[0])], [b.put(X * X, device=devices[1])]]
    for device, (result,) in zip(devices, b.run_on_each(loaded, rows), strict=True):
        _expect_on(b, result, device, X + X * X)


@rule(7, "A partitioned program takes each device's part, and gives all of an unsharded result.")
def partitions(b: Bench) -> None:
    devices = b.several_devices()[:2]
    mark = '{mhlo.sharding = "{devices=[2]0,1}"}'
    code = function("%0 = stablehlo.reverse %a, dims = [0] : $a", [X], [X], mark)
    loaded = b.compile(code, devices, partitioned=True)
    expect_equal(
        b.api("Executable_NumPartitions", executable=b.inner(loaded)).count, 2, "Their number"
    )
    rows = [[b.put(X[:4], device=devices[0])], [b.put(X[4:], device=devices[1])]]
    for device, (result,) in zip(devices, b.run_on_each(loaded, rows), strict=True):
        _expect_on(b, result, device, X[::-1])


@rule(8, "Each device has a completion event, which fires.")
def completion(b: Bench) -> None:
    devices, events = b.several_devices()[:2], np.zeros(2, np.uintp)
    b.run_on_each(
        b.compile(devices=devices), [[b.put(X, device=x)] for x in devices], events=events
    )
    for event in events.tolist():
        b.wait(event)

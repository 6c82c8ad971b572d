"""The live probe. It runs in a child and reports each step first, so a crash can be located."""

import ctypes
import time
from collections.abc import Sequence

import numpy as np

from xlaplug import _native
from xlaplug._base.isolation import child
from xlaplug._base.isolation.child import Report
from xlaplug._discovery.request import command_line_layer
from xlaplug._discovery.selection import select
from xlaplug._programs import self_test
from xlaplug._runtime import Client, startup
from xlaplug.errors import DataLossError, InternalError, UnimplementedError

_LENGTH = 2**20
_TIMED_RUNS = 3
# The values are small integers, so the sum does not depend on the order of the additions.
_PERIOD = 61
_UNBUFFERED = 2


def probe(report: Report, plugin: str | None, options: Sequence[str]) -> None:
    # A library may print its reason on standard output, whose buffer a crash or a hang would lose.
    libc = ctypes.CDLL(None)
    libc.setvbuf(ctypes.c_void_p.in_dll(libc, "stdout"), None, _UNBUFFERED, ctypes.c_size_t(0))
    _native.log_calls_to(child.answers_descriptor)
    report(step="configure", own_api_version="{}.{}".format(*_native.api_version()))
    choice = select(plugin)
    try:
        settings = startup.prepare(choice, command_line_layer(options))
    except InternalError as error:
        # The cause is the exception from a plugin's hook, whose text may name a variable.
        raise error._quoting(str(error.__cause__ or "")) from None
    report(step="load")
    library = startup.load(choice, settings)
    report(step="initialize", api_version="{}.{}".format(*library.api_version))
    library.initialize()
    report(step="client")
    client = startup.connect_probe(choice, library, settings)
    report(step="program", devices=len(client.devices), options=client.create_options)

    x = np.arange(8, dtype=np.float32)
    double = client.compile(self_test.SELF_TEST, cache=False)
    answer = [np.asarray(y).tolist() for y in double(client.put(x))]
    report(has_answered=True)
    if answer != [(x + x).tolist()]:
        raise DataLossError(
            f"It gave a wrong answer: {answer} for x + x, which is {[(x + x).tolist()]}.",
            hint="Do not use this plugin; report this to its vendor.",
        )
    if len(client.devices) > 1:
        report(step="collective")
        report(collective=all_reduce(client))
    report(step="teardown")


def all_reduce(client: Client) -> dict[str, float | str]:
    devices = client.devices
    count = len(devices)
    try:
        program = self_test.all_reduce(count, _LENGTH)
        exe = client.compile(program, devices=devices, replicas=count, cache=False)
    except UnimplementedError as error:
        return {"unsupported": error.summary}
    pattern = np.resize(np.arange(1, _PERIOD + 1, dtype=np.float32), _LENGTH)
    inputs = [client.put(pattern * (i + 1), device) for i, device in enumerate(exe.devices)]
    expected = pattern * (count * (count + 1) // 2)
    for result in exe.run_per_device(inputs)[0]:
        answer = np.asarray(result)
        if len(wrong := np.flatnonzero(answer != expected)):
            raise DataLossError(
                f"Device {result.device.id} has {answer[wrong[0]]} at element {wrong[0]} of the "
                f"sum, not {expected[wrong[0]]}.",
                hint="Use one device for now, and report this to the plugin's vendor.",
            )

    seconds = []
    for _ in range(_TIMED_RUNS):
        start = time.perf_counter()
        for result in exe.run_per_device(inputs)[0]:
            result.block_until_ready()
        seconds.append(time.perf_counter() - start)
    # Each link of a ring carries this many bytes. NCCL's tests base their bus bandwidth on it.
    carried = pattern.nbytes * 2 * (count - 1) / count
    return {"bytes": pattern.nbytes, "bytes_per_second": carried / min(seconds)}

"""The part of the live probe that sums across all of a client's devices."""

import time

import numpy as np

from xlaplug.errors import DataLossError, UnimplementedError
from xlaplug.programs import self_test
from xlaplug.runtime import Client

_LENGTH = 2**20
_TIMED_RUNS = 3
# The values are small integers, so the sum does not depend on the order of the additions.
_PERIOD = 61


def all_reduce(client: Client) -> dict[str, float | str]:
    devices = client.devices
    count = len(devices)
    try:
        exe = client.compile(self_test.all_reduce(count, _LENGTH), replicas=count, cache=False)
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

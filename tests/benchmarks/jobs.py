"""Times joining a job against plain JAX, and fault notices: python tests/benchmarks/jobs.py"""

import argparse
import os
import signal
import socket
import statistics
import subprocess
import sys
import time

from startup import describe_machine

TARGET = 1.5

PRELUDE = """
import os, resource, sys, time
from concurrent.futures import ThreadPoolExecutor
rank, size, port = map(int, sys.argv[1:])
address = f"127.0.0.1:{port}"
resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
"""
OURS = """
import xlaplug
def join(rank):
    return xlaplug.Coordinator.start(xlaplug.World(rank=rank, size=size, port=port))
"""
PROCESSES = (
    OURS + "join(rank).close()",
    """
import jax
jax.distributed.initialize(
    address, size, rank, cluster_detection_method="deactivate", coordinator_bind_address=address
)
jax.distributed.shutdown()
""",
)
# jax.distributed.initialize works once in a process, so this makes the same calls directly.
THREADS = """
sys.setswitchinterval(1)  # Otherwise a thread waiting for the GIL wakes 200 times a second.
start = time.perf_counter()
with ThreadPoolExecutor(size) as pool:
    members = list(pool.map(join, range(size)))
    print(time.perf_counter() - start)
    list(pool.map(leave, members))
"""
CLIENTS = (
    OURS + "import jaxlib._jax\nleave = xlaplug.Coordinator.close" + THREADS,
    """
import jax
from jaxlib import _jax
def join(rank):
    global service
    if rank == 0:
        service = _jax.get_distributed_runtime_service(address, size)
    client = _jax.get_distributed_runtime_client(address, rank, use_compression=True)
    client.connect()
    return client
leave = _jax.DistributedRuntimeClient.shutdown
"""
    + THREADS,
)
WAITING = (
    OURS
    + """
coordinator = join(rank)
coordinator.barrier()
print(flush=True)
try:
    coordinator.get("never")
except (xlaplug.Error, KeyboardInterrupt):
    print(flush=True)
"""
)


def start(code, ranks, size):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    env = {name: value for name, value in os.environ.items() if "_proxy" not in name.lower()}
    env |= {"TPU_SKIP_MDS_QUERY": "1", "TF_CPP_MIN_LOG_LEVEL": "3"}
    command = [sys.executable, "-c", PRELUDE + code]
    return [
        subprocess.Popen([*command, *map(str, (rank, size, port))], env=env, stdout=subprocess.PIPE)
        for rank in ranks
    ]


def timed(code, ranks, size):
    """Return the seconds until all ranks have exited, and the seconds that the first printed."""
    begin = time.perf_counter()
    processes = start(code, ranks, size)
    printed = [process.communicate()[0] for process in processes]
    assert not any(process.returncode for process in processes)
    return time.perf_counter() - begin, float(printed[0] or 0)


def race(codes, ranks, size, rounds):
    turns = [[timed(code, ranks, size) for code in codes] for _ in range(rounds)]
    return [
        [statistics.median(turn[side][part] for turn in turns) for side in (0, 1)]
        for part in (0, 1)
    ]


def show(name, ours, theirs):
    verdict = "within" if ours / theirs <= TARGET else "MISSES"
    print(f"{name:30}{ours:8.2f}s{theirs:8.2f}s{ours / theirs:7.2f}  {verdict} {TARGET}")


def delay_after(number):
    """Signal the last of 8 ranks, and return the seconds until the last exception it causes."""
    processes = start(WAITING, range(8), 8)
    for process in processes:
        process.stdout.readline()
    time.sleep(0.1)
    begin = time.perf_counter()
    processes[-1].send_signal(number)
    for process in processes[:-1] if number == signal.SIGKILL else processes[-1:]:
        assert process.stdout.readline()
    delay = time.perf_counter() - begin
    for process in processes:
        process.kill()
        process.communicate()
    return delay


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds

    describe_machine(rounds)
    print(f"{'':30}{'xlaplug':>9}{'JAX':>9}{'ratio':>7}")
    for size in (2, 8, 32):
        show(f"{size} processes", *race(PROCESSES, range(size), size, rounds)[0])
    for size in (64, 256, 1024):
        whole, joining = race(CLIENTS, [0], size, rounds)
        show(f"{size} clients, whole process", *whole)
        show(f"{size} clients, after imports", *joining)
    for name, number in (("a dead rank is named", signal.SIGKILL), ("Ctrl-C", signal.SIGINT)):
        print(f"{name:30}{max(delay_after(number) for _ in range(rounds)):8.3f}s at worst")


if __name__ == "__main__":
    main()

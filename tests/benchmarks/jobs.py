"""Times joining a job against plain JAX, and fault notices: python tests/benchmarks/jobs.py"""

import argparse
import itertools
import os
import signal
import socket
import statistics
import subprocess
import sys
import time
from collections import defaultdict

from startup import describe_machine

WHOLE_TARGET = 1.5
EACH_RANK_TARGET = 2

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
JAX = """
import jax
def join(rank):
    jax.distributed.initialize(
        address, size, rank, cluster_detection_method="deactivate", coordinator_bind_address=address
    )
def leave(_):
    jax.distributed.shutdown()
"""
IMPORTED = OURS + "import jaxlib._jax\nleave = xlaplug.Coordinator.close\n"
PROCESSES = (OURS + "join(rank).close()", JAX + "leave(join(rank))")
# Every rank is a process, forked after the imports. It waits at a gate until the parent opens it.
FORKS = """
import gc, socket, warnings
warnings.simplefilter("ignore")
first, others, done, joined = (os.pipe() for _ in range(4))
gc.freeze()
for rank in range(size):
    if os.fork() == 0:
        os.write(joined[1], b".")
        os.read((others if rank else first)[0], 1)
        member = join(rank)
        os.write(joined[1], b".")
        os.read(done[0], 1)
        leave(member)
        os._exit(0)
os.close(joined[1])
reports = open(joined[0], "rb")
reports.read(size)
start = time.perf_counter()
os.write(first[1], b".")
# A JAX client that finds no service sleeps for a second, which would count against JAX.
while True:
    with socket.socket() as probe:
        if probe.connect_ex(("127.0.0.1", port)) == 0:
            break
    time.sleep(0.001)
os.write(others[1], b"." * size)
assert len(reports.read(size)) == size
print(time.perf_counter() - start)
os.write(done[1], b"." * size)
assert not any(os.wait()[1] for _ in range(size))
"""
FORKED = (IMPORTED + FORKS, JAX + FORKS)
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
    IMPORTED + THREADS,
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


def show_whole(size, rounds):
    turns = [[timed(code, range(size), size)[0] for code in PROCESSES] for _ in range(rounds)]
    show(f"{size} processes", *map(statistics.median, zip(*turns, strict=True)), WHOLE_TARGET)


def show(name, ours, theirs, target=None):
    ratio = ours / theirs
    verdict = f"{'within' if ratio <= target else 'MISSES'} {target}" if target else ""
    print(f"{name:32}{ours * 1000:10.2f}{theirs * 1000:10.2f}{ratio:7.2f}  {verdict}", flush=True)


def show_joining(kind, codes, sizes, rounds):
    """A rank's cost is the time beyond that of a job of one, which mostly starts the service."""
    seconds = defaultdict(list)
    for _, size, code in itertools.product(range(rounds), (1, *sizes), codes):
        seconds[size, code].append(timed(code, [0], size)[1])
    # The fastest round counts, because a difference of two times magnifies any disturbance.
    alone = [min(seconds[1, code]) for code in codes]
    show(f"1 rank, {kind}", *alone)
    for size in sizes:
        total = [min(seconds[size, code]) for code in codes]
        show(f"{size} ranks, {kind}", *total)
        each = [(many - one) / (size - 1) for many, one in zip(total, alone, strict=True)]
        show("  for each further rank", *each, EACH_RANK_TARGET)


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

    # A shell's background job ignores Ctrl-C, and the ranks would inherit that and wait forever.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    describe_machine(rounds)
    print(f"{'Joining, fastest round, in ms':32}{'xlaplug':>10}{'JAX':>10}{'ratio':>7}")
    # Each process has many threads, so 1,024 of them come close to a common limit on process ids.
    show_joining("as processes", FORKED, (64, 256), rounds)
    show_joining("as threads", CLIENTS, (64, 256, 1024), rounds)
    print("\nFrom start to exit, with the imports")
    for size in (2, 8, 32):
        show_whole(size, rounds)
    print()
    for name, number in (("a dead rank is named", signal.SIGKILL), ("Ctrl-C", signal.SIGINT)):
        print(f"{name:32}{max(delay_after(number) for _ in range(rounds)):8.3f}s at worst")


if __name__ == "__main__":
    main()

"""A mesh across processes against JAX's own job on gloo: python tests/benchmarks/spanning.py"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

os.environ["TPU_SKIP_MDS_QUERY"] = "1"
os.environ["JAX_PLATFORMS"] = "cpu"
sys.path.append(str(Path(__file__).parents[2] / "docs" / "examples"))

import jax
import numpy as np
from rivals import timed
from startup import describe_machine, verdict

import train
import xlaplug.jax
from xlaplug import spmd

TARGET = 1.1
ROUND_SECONDS = 0.1


def races(ours, theirs):
    def both(array, spec):
        sharding = jax.NamedSharding(theirs, jax.P(*spec))
        rival = jax.make_array_from_callback(array.shape, sharding, array.__getitem__)
        return ours.put(array, spec), rival

    def step(batch, width, hidden):
        shapes = (width, hidden), (hidden, width), (batch, width)
        specs = (*(spec for _, spec in train.WEIGHTS.values()), train.BATCH_SPEC)
        random = np.random.default_rng(0)
        arrays = [random.normal(0, 0.1, shape).astype(np.float32) for shape in shapes]
        mine, rival = zip(*map(both, arrays, specs), strict=True)
        results = (*(x.sharding for x in rival[:2]), jax.NamedSharding(theirs, jax.P()))
        jitted = jax.jit(train.train_step, out_shardings=results)
        exe = ours.compile(jitted.lower(*rival).as_text())
        np.testing.assert_allclose(exe(*mine)[-1], jitted(*rival)[-1], rtol=1e-5)
        work = "exe(*xs)[-1].block_until_ready()"
        return timed(work, exe=exe, xs=mine), timed(work, exe=jitted, xs=rival)

    def all_reduce(size):
        axes = tuple(ours.shape)
        mine, rival = both(np.ones(size * ours.size, np.float32), [axes])
        specs = {"in_specs": jax.P(axes), "out_specs": jax.P()}
        summed = jax.jit(jax.shard_map(lambda x: jax.lax.psum(x, axes), mesh=theirs, **specs))
        np.testing.assert_array_equal(spmd.all_reduce(mine), summed(rival))
        work = "run(x).block_until_ready()"
        return timed(work, run=spmd.all_reduce, x=mine), timed(work, run=summed, x=rival)

    yield "step, hidden 128", step(train.BATCH, train.WIDTH, train.HIDDEN)
    yield "step, hidden 2,048", step(256, 512, 2048)
    yield "all-reduce, 32 B", all_reduce(8)
    yield "all-reduce, 256 KiB", all_reduce(1 << 16)
    yield "all-reduce, 16 MiB", all_reduce(1 << 22)


def run_rank(rounds):
    """JAX uses its own CPU client and gloo. Only its coordination service is xlaplug's."""
    coordinator = xlaplug.jax.initialize_distributed()
    client, world = xlaplug.create_client("jaxlib"), coordinator.world
    axes = {"data": world.size // 2, "model": 2}
    ours = spmd.Mesh(client, axes, devices=client.all_devices)
    theirs = jax.sharding.Mesh(np.reshape(jax.devices(), tuple(axes.values())), tuple(axes))
    for title, timers in races(ours, theirs):
        # All ranks must make the same number of calls.
        repeats = max(1, round(ROUND_SECONDS * 3 / timers[1](3)))
        coordinator.put(f"{title}/{world.rank}", str(repeats))
        repeats = int(coordinator.get(f"{title}/0"))
        seconds = np.empty((2, rounds))
        for number in range(rounds):
            for side in (0, 1)[:: (-1) ** number]:
                coordinator.barrier()
                seconds[side, number] = timers[side](repeats) / repeats
        if world.rank == 0:
            times = "".join(f"{x * 1e3:11.3f}" for x in np.median(seconds, 1))
            ratio = verdict(np.median(seconds[0] / seconds[1]), TARGET)
            print(f"RESULT {title:22}{world.size:6}{times}  {ratio}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=40)
    rounds = parser.parse_args().rounds
    if xlaplug.World.from_env().size > 1:
        run_rank(rounds)
        return
    describe_machine(rounds)
    print(f"{'milliseconds':22}{'ranks':>6}{'xlaplug':>11}{'JAX':>11}")
    for size in (2, 4):
        launch = [sys.executable, "-m", "xlaplug_cli", "launch", "-n", str(size), "--"]
        job = subprocess.run([*launch, sys.executable, *sys.argv], capture_output=True, text=True)
        if job.returncode:
            sys.exit(job.stderr)
        for line in job.stdout.splitlines():
            if result := line.partition("RESULT ")[2]:
                print(result, flush=True)


if __name__ == "__main__":
    main()

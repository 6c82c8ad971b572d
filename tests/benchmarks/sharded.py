"""A call on 8 devices against JAX's on the same plugin: python tests/benchmarks/sharded.py"""

import argparse
import os

os.environ["TPU_SKIP_MDS_QUERY"] = "1"

import jax
import numpy as np
from calls import take_turns
from rivals import Jax, timed
from startup import describe_machine, verdict

import xlaplug
from xlaplug import spmd

AXES = {"data": 2, "model": 4}
OPTIONS = {"cpu_device_count": 8}
SPEC = ("data", "model")


def races(ours, theirs):
    def race(function, shape, arity=1, from_host=False):
        """Both run what JAX lowered."""
        sharding = jax.NamedSharding(theirs, jax.P(*SPEC))
        arrays = [np.ones(shape, np.float32)] * arity
        jitted = jax.jit(function, in_shardings=sharding, out_shardings=sharding)
        exe = ours.compile(jitted.lower(*arrays).as_text())
        np.testing.assert_allclose(exe(*arrays)[-1], jitted(*arrays)[-1])
        if from_host:
            work = "np.asarray(exe(*xs)[-1])"
            return [timed(work, exe=runner, xs=arrays) for runner in (exe, jitted)]
        work = "exe(*xs)[-1].block_until_ready()"
        return [
            timed(work, exe=exe, xs=[ours.put(x, SPEC) for x in arrays]),
            timed(work, exe=jitted, xs=[jax.device_put(x, sharding) for x in arrays]),
        ]

    def doubled(*xs):
        return [x + x for x in xs]

    yield "x + x, 8 by 8", race(doubled, (8, 8))
    yield "100 in, 100 out", race(doubled, (8, 8), 100)
    yield "x @ w, 256 by 256", race(lambda x, w: [x @ w], (256, 256), 2)
    yield "NumPy in and out", race(doubled, (8, 8), from_host=True)

    x, specs = np.ones((8, 8), np.float32), {"in_specs": jax.P(*SPEC), "out_specs": jax.P("data")}
    summed = jax.jit(jax.shard_map(lambda x: jax.lax.psum(x, "model"), mesh=theirs, **specs))
    placed = jax.device_put(x, jax.NamedSharding(theirs, jax.P(*SPEC)))
    yield "all-reduce", [
        timed("run(x, 'model').block_until_ready()", run=spmd.all_reduce, x=ours.put(x, SPEC)),
        timed("run(x).block_until_ready()", run=summed, x=placed),
    ]  # fmt: skip


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=40)
    rounds = parser.parse_args().rounds

    ours = spmd.Mesh(xlaplug.create_client("cpu", OPTIONS), AXES)
    Jax(xlaplug.get_plugin("cpu").library_path(), OPTIONS)
    theirs = jax.sharding.Mesh(np.reshape(jax.devices(), tuple(AXES.values())), tuple(AXES))
    describe_machine(rounds)
    print(f"{'microseconds':18}{'xlaplug':>11}{'JAX':>11}")
    for title, timers in races(ours, theirs):
        mine, rival = take_turns(dict(enumerate(timers)), rounds).values()
        times = f"{np.median(mine) * 1e6:11.1f}{np.median(rival) * 1e6:11.1f}"
        print(f"{title:18}{times}  {verdict(np.median(mine / rival), 1)}", flush=True)


if __name__ == "__main__":
    main()

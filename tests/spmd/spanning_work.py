"""Does everything that a mesh of four ranks can, and prints a digest of each shard that is here.

One process that holds all ranks must print what the processes of a job print together.
"""

import hashlib
import itertools
import json
import sys

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np

import xlaplug
from xlaplug import spmd

client = xlaplug.create_client("jaxlib", {"cpu_device_count": 4 // xlaplug.World.from_env().size})
# The ranks of a group are not in the order of their processes.
devices = [client.all_devices[index] for index in (2, 0, 1, 3)]
mesh = spmd.Mesh(client, data=2, model=2, devices=devices)
line = spmd.Mesh(client, x=4, devices=client.all_devices)
random = np.random.default_rng(0)
digests = {}


def record(name, array, any_nan=False):
    for rank, shard in array.shards.items():
        values = np.array(shard)
        if any_nan:
            # Where two NaNs meet, IEEE 754 lets either one be the result.
            values[values != values] = np.array(np.nan).astype(values.dtype)
        digest = hashlib.sha256(values.tobytes()).hexdigest()[:16]
        digests[f"{name}, rank {rank}"] = f"{values.dtype}{values.shape} {array.spec} {digest}"


def values(shape, dtype=np.float32, special=()):
    """The magnitudes differ widely, so that the order of a sum changes its rounding."""
    numbers = random.normal(size=shape) * 10 ** random.uniform(-2, 2, size=shape)
    if special:
        numbers = np.where(random.random(shape) < 0.5, random.choice(special, shape), numbers)
    if np.dtype(dtype).kind == "c":
        numbers = numbers + 1j * random.normal(size=shape)
    return (numbers > 0 if dtype is bool else numbers).astype(dtype)


def lowered(function, *arguments, specs, results, axes=(("data", 2), ("model", 2))):
    names, sizes = zip(*axes, strict=True)
    abstract = jax.sharding.AbstractMesh(sizes, names, (jax.sharding.AxisType.Auto,) * len(axes))
    inputs, outputs = (
        [jax.NamedSharding(abstract, jax.P(*spec)) for spec in side] for side in (specs, results)
    )
    jitted = jax.jit(function(abstract), in_shardings=inputs, out_shardings=tuple(outputs))
    return jitted.trace(*arguments).lower(lowering_platforms=("cpu",)).as_text()


def collectives():
    x = mesh.put(values((8, 12)), ("data", "model"))
    for where in ({"axis": "model"}, {}, {"groups": [[3, 0, 2, 1]]}):
        record(f"all_reduce {where}", spmd.all_reduce(x, **where))
        record(f"all_gather {where}", spmd.all_gather(x, dim=1, **where))
        record(f"reduce_scatter {where}", spmd.reduce_scatter(x, **where))
        record(f"all_to_all {where}", spmd.all_to_all(x, concat_dim=1, **where))
        record(f"permute {where}", spmd.permute(x, shift=1, **where))
    record("permute one pair", spmd.permute(x, pairs=[(0, 3)]))
    record("scatter columns", spmd.reduce_scatter(x, "data", dim=1, pin_layout=False))
    # Each of these sizes is summed in another way.
    for size in (0, 1, 100_001, 1_100_003):
        x = mesh.from_shards(values((4, size), special=[-0.0, 1e-40]))
        for axis in (None, "data"):
            record(f"sum of {size} over {axis}", spmd.all_reduce(x, axis))
    for dtype in (np.float16, ml_dtypes.bfloat16, np.complex64):
        x = mesh.from_shards(values((4, 100_000), dtype, special=[-0.0, 1e-7]))
        record(f"large sum of {np.dtype(dtype)}", spmd.all_reduce(x, "data"))


def reductions():
    special = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40]
    cases = [
        *itertools.product([np.float32, ml_dtypes.bfloat16], ["sum", "mean", "prod", "max"]),
        *itertools.product([np.float16, np.float64, np.complex64, np.int8], ["sum", "prod"]),
        (ml_dtypes.float8_e5m2, "sum"),
        (bool, "max"),
    ]
    for dtype, op in cases:
        is_real = "float" in np.dtype(dtype).name
        x = line.from_shards(values((4, 256), dtype, special if is_real else ()))
        record(f"{op} of {np.dtype(dtype)}", spmd.all_reduce(x, op=op), any_nan=is_real)
    record("negative zeros", spmd.all_reduce(line.put(np.full(4, -0.0), "x")))


def programs():
    def training(_):
        def loss(weights, x):
            return jnp.mean((jnp.tanh(x @ weights[0]) @ weights[1] - x) ** 2)

        def step(weights, _, x):
            value, gradients = jax.value_and_grad(loss)(weights, x)
            return [w - 0.01 * g for w, g in zip(weights, gradients, strict=True)], value

        def steps(a, b, x):
            (a, b), losses = jax.lax.scan(lambda w, _: step(w, _, x), [a, b], length=3)
            return a, b, losses

        return steps

    a, b, x = values((16, 32)) / 50, values((32, 16)) / 50, values((8, 16)) / 50
    layouts = {
        "both": [(None, "model"), ("model",), ("data",)],
        "data": [(), (), (("data", "model"),)],
    }
    for (name, specs), flipped in itertools.product(layouts.items(), (False, True)):
        axes = (("data", 2), ("model", 2))[:: -1 if flipped else 1]
        text = lowered(training, a, b, x, specs=specs, results=[*specs[:2], ()], axes=axes)
        exe = mesh.compile(text, donate=(0, 1))
        results = exe(*exe(a, b, x)[:2], x)
        for index, result in enumerate(results):
            record(f"training {name} {flipped} {index}", result)

    def manual(abstract):
        def body(v):
            both = ("data", "model")
            return (
                jax.lax.psum_scatter(v, both, scatter_dimension=1, tiled=True),
                jax.lax.all_to_all(v.T, both, 0, 1, tiled=True),
                jax.lax.all_gather(v.T, "data", axis=1, tiled=True),
                jax.lax.psum(v.T, both),
                jax.lax.pmax(v, both),
                jax.lax.pmin(v.astype(jnp.bfloat16), both),
                jax.lax.ppermute(v.T, "model", [(0, 1), (1, 0)]),
            )

        spec = jax.P(("data", "model"))
        return jax.shard_map(body, mesh=abstract, in_specs=spec, out_specs=spec, check_vma=False)

    x, rows = values((12, 8), special=[np.nan, 0.0, -0.0]), (("data", "model"),)
    exe = mesh.compile(lowered(manual, x, specs=[rows], results=[rows] * 7))
    # The argument has another split, so the call reshards it.
    for index, result in enumerate(exe(mesh.put(x, (None, "model")))):
        record(f"shard_map {index}", result)


def constants():
    """XLA's text would lose the sign of a zero, and subnormal numbers."""
    table = np.concatenate([[-0.0, 1e-40, np.nan], values((97,))]).astype(np.float32)
    text = f"""
        func.func @main(%x: tensor<4xf32> {{mhlo.sharding = "{{devices=[4]<=[4]}}"}})
            -> (tensor<4xf32>, tensor<100xf32>) {{
          %zeros = stablehlo.constant dense<[-0.0, 0.0, -0.0, 1.0]> : tensor<4xf32>
          %table = stablehlo.constant dense<"0x{table.tobytes().hex()}"> : tensor<100xf32>
          %y = stablehlo.divide %x, %zeros : tensor<4xf32>
          return %y, %table : tensor<4xf32>, tensor<100xf32>
        }}"""
    quotients, copy = line.compile(text)(values((4,)))
    record("quotients", quotients)
    record("table", copy)


def placement():
    x = mesh.put(values((8, 4)), ("data", "model"))
    for spec in ((), ("model", "data"), (("model", "data"),), ("data", "model")):
        record(f"reshard {spec}", mesh.put(x, spec))
    record("to another order", line.put(x, "x"))
    record("to a sub-mesh", mesh[1].put(x, "model"))
    record("replicas to a sub-mesh", mesh[1].put(mesh.put(x), "model"))
    record("from a sub-mesh", mesh.put(mesh[0, 1].put(x), "data"))
    record("own shards", mesh.from_shards([np.full(3, r // 2) for r in mesh.ranks], "data"))
    record("a stack", mesh.put(mesh.from_shards({r: np.arange(3) + r for r in mesh.ranks})))
    own = spmd.Mesh(client).put(np.arange(4))
    record("from each process's own mesh", line.put(own, "x"))
    bits = random.integers(0, 2**16, (2, 512), np.uint16)
    for y in (bits.view(ml_dtypes.bfloat16), bits > 9999, (bits % 8).astype(ml_dtypes.int4)):
        record(f"send {y.dtype}", mesh[1].put(mesh[0].put(y, "model"), "model"))


def pipeline():
    x, w = values((4, 8)), values((8, 8))
    specs = [(None, "model"), ("model",)]
    text = lowered(
        lambda _: lambda x, w: (x @ w,), x, w, specs=specs, results=specs[:1], axes=[("model", 2)]
    )
    for axis in ("data", "model"):
        stages = [mesh.select(**{axis: index}) for index in range(2)]
        y = x
        for index, stage in enumerate([*stages, stages[0]]):
            (name,) = stage.shape
            (y,) = stage.compile(text)(stage.put(y, (None, name) if index < 2 else name), w)
            record(f"stage {index} along {axis}", y)
        record(f"sum in a stage along {axis}", spmd.all_reduce(y))
    first, second = (spmd.Mesh(client, x=2, devices=devices[i : i + 2]) for i in (0, 2))
    record("between separate meshes", second.put(first.put(x, "x"), "x"))


def random_arrays():
    generator = spmd.Generator(7)
    record("normal", generator.normal(mesh, (8, 6), ("data", "model")))
    uneven = generator.uniform(line, (5, 3), "x")
    record("uneven", uneven)
    record("uneven, gathered", line.put(uneven))
    record("in a sub-mesh", generator.bits(mesh[1], 6, "model"))
    record("after the sub-mesh", generator.bits(mesh, 6))


for part in sys.argv[1:]:
    globals()[part]()
print(json.dumps(digests))

"""Runs operations with JAX and with xlaplug. JAX starts once, so call this in a new process."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import xlaplug
import xlaplug.jax
from support.extremes import assert_same, every_pair, with_extremes, without_subnormals
from xlaplug import spmd


def _pool(x, start, operation):
    return lax.reduce_window(x, np.array(start, x.dtype), operation, (2, 2), (1, 2), "SAME")


def _of_any_dtype(x, y):
    binary = ["add", "sub", "mul", "div", "rem", "max", "min", "lt", "eq"]
    dtypes = ["bool", "uint8", "int32", "int64", "bfloat16", "float16", "float32"]
    reductions = ["max", "min", "argmax", "argmin", "sum"]
    rows = np.arange(len(x)) // 2
    return {
        **{name: getattr(lax, name)(x, y) for name in binary},
        **{f"convert to {name}": x.astype(name) for name in dtypes},
        **{f"reduce {name}": getattr(jnp, name)(x, 1) for name in reductions},
        **{name: getattr(lax, name)(x, 1) for name in ("cummax", "cummin", "cumsum")},
        **{name: getattr(jnp, name)(x) for name in ("negative", "abs", "sign", "sort", "argsort")},
        "clamp": lax.clamp(y, x, np.array(2, x.dtype)),
        "relu": jax.nn.relu(x),
        "top_k": lax.top_k(x, 3)[0],
        "scatter max": x.at[rows].max(y),
        "scatter min": x.at[rows].min(y),
    }


def _of_floats(x, y):
    unary = "exp expm1 log log1p sqrt rsqrt tanh sin cos erf logistic floor ceil round is_finite"
    return {
        **{name: getattr(lax, name)(x) for name in unary.split()},
        **{name: getattr(lax, name)(x, y) for name in ("pow", "atan2", "nextafter")},
        "max pool": _pool(x, -np.inf, lax.max),
        "min pool": _pool(x, np.inf, lax.min),
        "softmax": jax.nn.softmax(x),
        "logsumexp": jax.nn.logsumexp(x, 1),
    }


def _of_integers(x, y):
    shifts = ("shift_left", "shift_right_logical", "shift_right_arithmetic")
    return {
        **{name: getattr(lax, name)(x, y) for name in shifts},
        "clz": lax.clz(x),
        "gather": jnp.take_along_axis(x, y, 1, mode="clip"),
        "dynamic_slice": lax.dynamic_slice(x, (y[-1, 0], y[-1, 1]), (2, 2)),
    }


@jax.jit
def _operations(x, y):
    more = _of_integers if np.issubdtype(x.dtype, np.integer) else _of_floats
    return _of_any_dtype(x, y) | more(x, y)


def _collectives(x):
    reductions = {"sum": lax.psum, "max": lax.pmax, "min": lax.pmin}
    return {
        **{name: reduce(x, "x") for name, reduce in reductions.items()},
        "all_gather": lax.all_gather(x, "x", tiled=True),
        "reduce_scatter": lax.psum_scatter(x, "x", tiled=True),
        "all_to_all": lax.all_to_all(x, "x", 0, 0, tiled=True),
        "permute": lax.ppermute(x, "x", [(0, 1), (1, 2), (2, 3), (3, 0)]),
        "max after max": jnp.maximum(lax.all_gather(x, "x").max(0), x),
    }


def compare(dtype):
    """Return how many operations and how many collectives were compared."""
    jax.config.update("jax_enable_x64", True)
    xlaplug.register_plugin("same", xlaplug.get_plugin("cpu"))
    xlaplug.jax.register_platform("same")
    case = (xlaplug.create_client("cpu"), jax.devices("same"), jnp.dtype(dtype))
    return _compare_programs(*case), _compare_collectives(*case)


def _compare_programs(client, devices, dtype):
    shape = (32, 40)
    x, y = (
        np.concatenate([np.resize(pairs, shape), with_extremes(dtype, shape, seed)])
        for seed, pairs in enumerate(every_pair(dtype))
    )
    exe = client.compile(_operations.lower(*jax.device_put((x, y), devices[0])).as_text())
    own_backend = (jax.devices("cpu")[0], tuple(map(without_subnormals, (x, y))), 8)
    for device, arguments, ulps in ((devices[0], (x, y), 0), own_backend):
        theirs = _operations(*jax.device_put(arguments, device))
        for (operation, expected), ours in zip(theirs.items(), exe(*arguments), strict=True):
            # JAX expands chlo.erf by its own release's polynomial, and the plugin by an older one.
            allowed = 8 if operation == "erf" else ulps
            assert_same(ours, expected, f"{operation} beside {device!r}", allowed)
    return len(theirs)


def _compare_collectives(client, devices, dtype):
    shards = with_extremes(dtype, (4, 32, 8), seed=0)
    split = jax.NamedSharding(jax.sharding.Mesh(devices, "x"), jax.P("x"))
    on_shards = jax.shard_map(
        _collectives, mesh=split.mesh, in_specs=split.spec, out_specs=split.spec
    )
    function, whole = jax.jit(on_shards), jax.device_put(np.concatenate(shards), split)
    theirs = function(whole)

    # JAX's pmax and pmin lose a NaN. So does xlaplug with this flag, and only with it.
    text, fast = function.lower(whole).as_text(), {"xla_gpu_enable_fast_min_max": True}
    results = client.compile(text, flags=fast).run_per_device(list(shards))
    for (operation, expected), ours in zip(theirs.items(), results, strict=True):
        assert_same(np.concatenate(ours), expected, f"{operation} in a program")

    x = spmd.Mesh(client, x=4).from_shards(shards)
    built_in = {
        "sum": spmd.all_reduce(x),
        "all_gather": spmd.all_gather(x, dim=0),
        "reduce_scatter": spmd.reduce_scatter(x),
        "all_to_all": spmd.all_to_all(x, split_dim=0, concat_dim=0),
        "permute": spmd.permute(x, shift=1),
    }
    for operation, ours in built_in.items():
        assert_same(
            np.concatenate([*ours.shards.values()]), theirs[operation], f"spmd's {operation}"
        )
    # JAX's maximum and minimum on one device are the reference for the default.
    normal = without_subnormals(shards)
    in_program = dict(zip(theirs, client.compile(text).run_per_device(list(normal)), strict=True))
    for op in ("max", "min"):
        ours = spmd.all_reduce(x.mesh.from_shards(normal), op=op).shards[0]
        assert_same(ours, getattr(jnp, op)(normal, 0), f"spmd's {op}")
        assert_same(in_program[op][0], getattr(jnp, op)(normal, 0), f"{op} in a program")
    return len(theirs)

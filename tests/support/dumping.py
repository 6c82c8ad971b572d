"""Has JAX and XLA write every kind of dump. Run it as a script, with an empty folder."""

import os
import pickle
import shutil
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import serialize_executable
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from xlaplug._programs.array_type import ArrayType

X = np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32)
WEIGHTS = np.random.default_rng(1).normal(size=(4, 6)).astype(np.float32)
DTYPES = "bool int2 int4 uint4 int8 uint16 int32 uint32 int64 uint64 float4_e2m1fn float8_e5m2"
DTYPES += " bfloat16 float16 float32 float64 complex64 complex128"
EVERY_TYPE = [
    *(
        (np.arange(15).reshape(3, 5) * 37 % 11 - 3).astype(ArrayType(name, ()).dtype)
        for name in DTYPES.split()
    ),
    np.int64(-(2**62)),
    np.zeros((0, 2), np.int32),
]
TEXT, PROTO, PASSES = {"hlo_as_text": True}, {"hlo_as_proto": True}, {"hlo_pass_re": ".*"}
DRAWINGS = dict.fromkeys(["hlo_as_dot", "hlo_as_html", "fusion_visualization"], True)


def dense(x):
    """It has a constant that text omits, transposed results, and work for a library of the CPU."""
    moved = x.reshape(4, 16, 64).transpose(2, 0, 1)
    return jnp.tanh(x[:, :4] @ WEIGHTS).T, jax.nn.softmax(x.T @ x / 64), moved


def manual(x):
    def part(x):
        return jax.lax.psum(x, "d"), x + jax.lax.axis_index("d")

    return jax.shard_map(part, mesh=mesh(), in_specs=P("d"), out_specs=(P(), P("d")))(x)


def mesh():
    return Mesh(jax.devices()[:2], ("d",))


def dump(folder, jitted, arguments, switches):
    folder.mkdir()
    switches = switches | {"to": str(folder)}
    options = {f"xla_dump_{name}": x for name, x in switches.items()}
    results = jitted.lower(*arguments).compile(options)(*arguments)
    return jax.block_until_ready(results)


def print_from_jax(folder, jitted):
    jax.config.update("jax_dump_ir_to", str(folder))
    jax.config.update("jax_dump_ir_modes", "stablehlo,jaxpr,jaxpr_html,eqn_count_pprof")
    jax.config.update("jax_compilation_cache_dir", str(folder / "cache"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    lowered = jitted.lower(X)
    compiled = lowered.compile()
    serialized = serialize_executable.serialize(compiled)
    for name, data in {
        "lowered.hlo": lowered.as_text("hlo").encode(),
        "debug.hlo": lowered.as_text("hlo", debug_info=True).encode(),
        "lowered.pb": lowered.compiler_ir("hlo").as_serialized_hlo_module_proto(),
        "compiled.hlo": compiled.as_text().encode(),
        "jaxpr": str(jax.make_jaxpr(jitted)(X)).encode(),
        "payload": serialized[0],
        "pickled": pickle.dumps(serialized),
        "executable": compiled.runtime_executable().serialize(),
    }.items():
        (folder / name).write_bytes(data)
    return compiled(X)


def main(root):
    # Only with this variable does XLA also keep the framework's own StableHLO.
    os.environ["XLA_FLAGS"] = (
        f"--xla_force_host_platform_device_count=2 --xla_dump_to={root / 'jax' / 'xla'}"
    )
    jitted, split = jax.jit(dense), {"in_shardings": NamedSharding(mesh(), P("d"))}
    np.save(root / "x.npy", X)
    everything = TEXT | PROTO | DRAWINGS | {"hlo_snapshots": True, "module_metadata": True}
    unoptimized = {"hlo_unoptimized_snapshots": True}
    for name, function, switches in [
        ("everything", jitted, everything),
        ("short", jitted, TEXT | {"hlo_as_long_text": False, "include_timestamp": True}),
        ("constants", jitted, TEXT | {"large_constants": True}),
        ("passes", jitted, PROTO | PASSES | {"compress_protos": True, "emitter_re": ".*"}),
        ("snapshot", jitted, PROTO | unoptimized),
        ("text_snapshot", jitted, TEXT | unoptimized),
        ("sharded", jax.jit(dense, **split), TEXT | PROTO),
        ("manual", jax.jit(manual, **split), TEXT | PASSES),
    ]:
        np.savez(root / f"{name}.npz", *dump(root / name, function, [X], switches))
    with jax.enable_x64():
        same = jax.jit(lambda *arrays: arrays)
        dump(root / "types", same, EVERY_TYPE, PROTO | {"hlo_snapshots": True})
        dump(root / "unoptimized_types", same, EVERY_TYPE, PROTO | unoptimized)
    jax.clear_caches()
    shutil.rmtree(root / "jax")
    np.savez(root / "jax.npz", *print_from_jax(root / "jax", jitted))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""What JAX must be able to do on a plugin that is ready for it."""

import gzip
import os
import tempfile
from pathlib import Path

import jax
import numpy as np
from jax._src.interpreters import mlir
from numpy.testing import assert_array_equal

host = np.arange(16, dtype=np.float32).reshape(4, 4)
x = jax.device_put(host)
gradient = jax.jit(jax.grad(lambda x: (x @ x).sum()))(x).block_until_ready()
assert_array_equal(jax.device_put(gradient, jax.devices()[-1]), host.sum(1) + host.sum(0)[:, None])

if jax.device_count() > 1:
    mesh = jax.sharding.Mesh(jax.devices()[:2], "rows")
    sharded = jax.device_put(host, jax.NamedSharding(mesh, jax.P("rows")))
    doubled, total = jax.jit(lambda x: (x + x, x.sum(0)))(sharded)
    assert doubled.addressable_shards[1].data.shape == (2, 4)
    assert_array_equal(doubled, host + host)
    assert_array_equal(total, host.sum(0))
    add_shards = jax.shard_map(
        lambda x: jax.lax.psum(x, "rows"), mesh=mesh, in_specs=jax.P("rows"), out_specs=jax.P()
    )
    assert_array_equal(jax.jit(add_shards)(sharded), host[:2] + host[2:])
else:
    doubled = x + x

# JAX donates only on the platforms in this list, so a vendor adds its own.
mlir._platforms_with_donation.append(jax.default_backend())
assert_array_equal(jax.jit(lambda x: x - 1, donate_argnums=0)(doubled), host + host - 1)
# Newer releases of JAX delete the array themselves, even if the plugin ignores the donation.
if not doubled.is_deleted():
    assert "IGNORES_DONATION" in os.environ
    assert_array_equal(doubled, host + host)

compiled = jax.jit(lambda x: x * x).lower(x).compile()
assert compiled.output_formats.layout.major_to_minor == (0, 1)

with tempfile.TemporaryDirectory() as folder:
    with jax.profiler.trace(folder):
        assert_array_equal(compiled(x), host * host)
    assert list(Path(folder).rglob("*.xplane.pb"))
profile = gzip.decompress(jax.profiler.device_memory_profile())
assert b"buffer" in profile
assert b"executable" in profile

x.delete()
assert x.is_deleted()

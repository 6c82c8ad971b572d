"""What xlaplug must be able to do on a plugin that is ready for it."""

import os

import numpy as np
from numpy.testing import assert_array_equal

import xlaplug
from xlaplug import spmd

DOUBLE = """func.func @main(%x: tensor<4x4xf32> MARK) -> (tensor<4x4xf32> MARK) {
  %0 = stablehlo.add %x, %x : tensor<4x4xf32>
  return %0 : tensor<4x4xf32>
}"""

host = np.arange(16, dtype=np.float32).reshape(4, 4)
client = xlaplug.create_client()
x = client.put(host)
plain = DOUBLE.replace("MARK", "")
double = client.compile(plain)
assert_array_equal(double(x)[0], host + host)
# These two are what xlaplug has for profiling, and each is None if the plugin does not report it.
memory, costs = double.memory_use(), double.cost_analysis()
assert memory is None or memory.results >= host.nbytes
assert costs is None or costs["flops"] == host.size
assert_array_equal(client.compile(plain, donate=[0])(x)[0], host + host)
if "IGNORES_DONATION" in os.environ:
    assert_array_equal(x, host)
else:
    assert x.is_deleted()

if len(client.devices) > 1:
    mesh = spmd.Mesh(client, rows=2, devices=client.devices[:2])
    sharded = mesh.put(host, ("rows", None))
    marked = DOUBLE.replace("MARK", '{mhlo.sharding = "{devices=[2,1]0,1}"}')
    (doubled,) = mesh.compile(marked)(sharded)
    assert doubled.shards[1].shape == (2, 4)
    assert_array_equal(doubled, host + host)
    assert_array_equal(spmd.all_reduce(sharded, "rows").shards[0], host[:2] + host[2:])

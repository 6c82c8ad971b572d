"""Faults inside loops, branches and programs for several devices."""

import json
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from support.comparing import line_of, named, normal, with_defects

X = normal(8, 4)


def test_a_fault_in_nested_loops():
    def function(x):
        def row(total, values):
            inner = lax.fori_loop(0, 5, lambda _, y: jnp.sin(y) * 2, values)
            return total + inner, inner

        return lax.scan(row, x[0], x)

    (culprit,) = with_defects("sine_is_cosine", function, X)["culprits"]
    assert (culprit["operation"], culprit["location"]) == (
        "stablehlo.sine",
        line_of(function, "sin"),
    )


def test_a_fault_that_shows_only_in_a_late_iteration():
    def function(x):
        return lax.fori_loop(1, 600, lambda i, y: y + jnp.log(i.astype(np.float32)), x)

    assert named(with_defects("log_is_wrong_for_large_values", function, X)) == ["log"]


def test_two_operations_in_a_loop():
    def function(x):
        return lax.fori_loop(0, 4, lambda _, y: jnp.tanh(y * 2) + x, x)

    assert named(with_defects("fused_tanh_and_add", function, X)) == ["tanh add"]


def test_a_fault_of_the_loop_itself():
    def function(x):
        return lax.fori_loop(0, 4, lambda _, y: y * 2, x) + 1

    assert named(with_defects("loop_runs_once_more", function, X)) == ["while"]


def branching(index, x):
    return lax.switch(index, [jnp.sin, jnp.cbrt, jnp.negative], x)


@pytest.mark.parametrize(
    ("defect", "index", "culprits"),
    [
        ("sine_is_cosine", 0, ["sine"]),
        ("sine_is_cosine", 2, []),
        # The compiler sees the branch although it is not taken.
        ("atan2_and_cbrt_are_refused", 2, ["cbrt"]),
    ],
)
def test_branches(defect, index, culprits):
    assert named(with_defects(defect, branching, np.int32(index), X)) == culprits


def test_a_program_that_prints_is_compared_without_its_callbacks():
    def function(x):
        def body(_, y):
            jax.debug.print("{}", y, ordered=True)
            return jnp.sin(y)

        return lax.fori_loop(0, 3, body, x)

    assert named(with_defects("sine_is_cosine", function, X)) == ["sine"]
    report = with_defects("", function, X)
    assert report["agree"] and "jax.debug.print" in report["notes"][0]


def test_what_the_reference_cannot_run_is_not_called_agreement():
    def function(x):
        return jax.pure_callback(np.negative, x, jnp.sin(x)) * 2

    report = with_defects("", function, X)
    assert report["agree"] is None
    assert "The reference cannot run stablehlo.custom_call" in report["unchecked"][0]
    assert (
        with_defects("sine_is_cosine", function, X)["culprits"][0]["operation"] == "stablehlo.sine"
    )


SHARDED = """
import json, sys
import jax, jax.numpy as jnp, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P

jax.config.update("jax_num_cpu_devices", 4)
mesh = Mesh(np.array(jax.devices()).reshape(2, 2), ("a", "b"))
x = jax.ShapeDtypeStruct((8, 4), np.float32, sharding=NamedSharding(mesh, P("a", "b")))

def automatic(x):
    y = jax.lax.with_sharding_constraint(jnp.sin(x) * 2, NamedSharding(mesh, P("a")))
    return jnp.exp(y.sum(0)), y

def manual(x):
    def local(x):
        return jax.lax.psum(jnp.sin(x + jax.lax.axis_index("b")), "a") * 2
    return jax.shard_map(local, mesh=mesh, in_specs=P("a", "b"), out_specs=P(None, "b"))(x) + 1

texts = {f.__name__: jax.jit(f).lower(x).as_text(debug_info=True) for f in (automatic, manual)}
jax.config.update("jax_use_shardy_partitioner", False)
texts["gspmd"] = jax.jit(lambda x: automatic(x)).lower(x).as_text()
json.dump(texts, sys.stdout)
"""

REPLICATED = """
module attributes {mhlo.num_replicas = 2 : i32} {
  func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
    %0 = stablehlo.sine %x : tensor<4xf32>
    %1 = "stablehlo.all_reduce"(%0) ({
      ^bb0(%a: tensor<f32>, %b: tensor<f32>):
        %s = stablehlo.add %a, %b : tensor<f32>
        stablehlo.return %s : tensor<f32>
    }) {replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : (tensor<4xf32>) -> tensor<4xf32>
    return %1 : tensor<4xf32>
  }
}"""


@pytest.fixture(scope="module")
def sharded():
    done = subprocess.run([sys.executable, "-c", SHARDED], stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout) | {"replicated": REPLICATED}


@pytest.mark.parametrize(
    ("program", "defects", "culprits"),
    [
        ("automatic", "", []),
        ("automatic", "sine_is_cosine", ["sine"]),
        ("gspmd", "sine_is_cosine", ["sine"]),
        ("manual", "", []),
        ("manual", "sine_is_cosine,all_reduce_does_nothing", ["all_reduce", "sine"]),
        ("replicated", "sine_is_cosine,all_reduce_does_nothing", ["all_reduce", "sine"]),
    ],
)
def test_several_devices(sharded, program, defects, culprits, tmp_path):
    x = X[:2] if program == "replicated" else X
    report = with_defects(defects, sharded[program], x, output=tmp_path)
    assert named(report) == culprits
    for culprit in report["culprits"]:
        if culprit["operation"] == "stablehlo.all_reduce":
            check_reproducer(culprit["reproducer"], defects, "all_reduce")


def check_reproducer(folder, defects, operation):
    assert named(with_defects(defects, folder)) == [operation]
    command = [sys.executable, "-m", "xlaplug_cli", "run", folder, "--output", f"{folder}/got.npy"]
    subprocess.run([*command, "--plugin", "cpu"], check=True)
    got, expected = (np.load(f"{folder}/{name}.npy") for name in ("got", "expected_0"))
    np.testing.assert_allclose(got, expected, rtol=1e-5)


@pytest.mark.parametrize("program", ["automatic", "gspmd"])
def test_a_fault_that_needs_the_partitioner(sharded, program):
    (culprit,) = with_defects("last_partition_is_lost", sharded[program], X)["culprits"]
    assert culprit["operation"] == "stablehlo.reduce"
    assert "stablehlo.exponential" not in culprit["operations"]
    assert "mhlo.num_partitions = 4" in culprit["text"]

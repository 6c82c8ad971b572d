"""A minimum or maximum keeps a NaN, also where a collective computes it."""

import jax
import ml_dtypes
import numpy as np
import pytest

from support.extremes import assert_same, with_extremes, without_subnormals
from xlaplug import spmd
from xlaplug._base.jaxlib_adapter import stablehlo_to_hlo

SPLIT = '{mhlo.sharding = "{devices=[1,4]<=[4]}"}'
WHOLE = '{mhlo.sharding = "{replicated}"}'
DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}


def rows(dtype):
    """Each device has a NaN in one of the first rows."""
    x = without_subnormals(with_extremes(np.dtype(dtype), (64, 4), seed=0))
    x[:4] = np.where(np.eye(4), np.nan, 1)
    x[4] = [-3, -1, -2, -4]
    return x


def reduction(op, element):
    return f"""func.func @main(%x: tensor<64x4x{element}> {SPLIT},
        %first: tensor<{element}> {WHOLE}) -> (tensor<64x{element}> {WHOLE}) {{
      %y = stablehlo.reduce(%x init: %first) applies stablehlo.{op} across dimensions = [1]
        : (tensor<64x4x{element}>, tensor<{element}>) -> tensor<64x{element}>
      return %y : tensor<64x{element}> }}"""


def all_reduce(op, element):
    array, scalar = f"tensor<64x{element}>", f"tensor<{element}>"
    return f"""func.func @main(%x: {array}) -> {array} {{
      %y = "stablehlo.all_reduce"(%x) ({{ ^bb0(%a: {scalar}, %b: {scalar}):
        %c = stablehlo.{op} %a, %b : {scalar}
        stablehlo.return %c : {scalar} }})
        {{replica_groups = dense<[[0, 1, 2, 3]]> : tensor<1x4xi64>}} : ({array}) -> {array}
      return %y : {array} }}"""


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("form", [str, stablehlo_to_hlo])
@pytest.mark.parametrize("element", DTYPES)
@pytest.mark.parametrize(("op", "first"), [("maximum", -np.inf), ("minimum", np.inf)])
def test_a_sharded_reduction_and_an_all_reduce(cpu, op, first, element, form):
    x = rows(DTYPES[element])
    # Adding zero makes the sign of a zero the same, which NumPy leaves to the order.
    expected = getattr(np, op).reduce(x, 1) + x.dtype.type(0)
    sharded = cpu.compile(form(reduction(op, element)), partitions=4)
    replicated = cpu.compile(form(all_reduce(op, element)), replicas=4)
    (first_results,) = sharded.run_per_device(np.hsplit(x, 4), [x.dtype.type(first)] * 4)
    (second_results,) = replicated.run_per_device(list(x.T))
    for result in (*first_results, *second_results):
        assert_same(np.asarray(result) + x.dtype.type(0), expected, op)


def test_a_program_from_jax(cpu):
    mesh = jax.sharding.AbstractMesh((4,), ("x",))
    split = jax.NamedSharding(mesh, jax.P(None, "x"))
    function = jax.jit(lambda x: (x.max(1), x.min(), jax.nn.softmax(x[4:5])))
    traced = function.trace(jax.ShapeDtypeStruct((64, 4), "float32", sharding=split))
    exe = spmd.Mesh(cpu, x=4).compile(traced.lower(lowering_platforms=("cpu",)).as_text())
    x = rows(np.float32)
    for ours, theirs in zip(exe(x), function(x), strict=True):
        np.testing.assert_allclose(np.asarray(ours), theirs, rtol=1e-6)


def test_a_program_is_left_alone_if_no_maximum_crosses_devices_or_the_flag_allows_it(cpu):
    text = reduction("maximum", "f32")
    by_rows = cpu.compile(text.replace("[1,4]", "[4,1]"), partitions=4)
    fast = cpu.compile(text, partitions=4, flags={"xla_cpu_enable_fast_min_max": True})
    programs = [by_rows, fast, cpu.compile(text, partitions=4)]
    assert ["bitcast-convert" in x.optimized_program() for x in programs] == [False, False, True]


@pytest.mark.parametrize("form", [str, stablehlo_to_hlo])
@pytest.mark.parametrize("element", ["f8E5M2", "f8E4M3FN"])
def test_a_sharded_maximum_of_float8(cpu, element, form):
    x = rows(np.float32)[:5].repeat(13, 0)[:64].astype(f"float8_{element[2:].lower()}")
    exe = cpu.compile(form(reduction("maximum", element)), partitions=4)
    (results,) = exe.run_per_device(np.hsplit(x, 4), [x.dtype.type(-8)] * 4)
    np.testing.assert_array_equal(np.asarray(results[0], "f"), x.astype("f").max(1))


def test_a_maximum_over_a_dynamic_dimension(cpu):
    text = """HloModule m
        max { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] maximum(a, b) }
        ENTRY main { x = f32[3] parameter(0) n = s32[] parameter(1) low = f32[] constant(-inf)
          d = f32[<=3] set-dimension-size(x, n), dimensions={0}
          y = f32[] reduce(d, low), dimensions={0}, to_apply=max
          ROOT z = f32[] all-reduce(y), replica_groups={}, to_apply=max }"""
    exe, shards = cpu.compile(text, replicas=2), [[1, 2, 9], [-1, 0, np.nan]]
    maxima = [float(exe.run_per_device(shards, [n, n])[0][0]) for n in (0, 2, 3)]
    np.testing.assert_array_equal(maxima, [-np.inf, 2, np.nan])


def test_a_collective_that_cannot_be_rewritten_gives_a_warning_each_time(cpu, tmp_path):
    text = """HloModule m
        max { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] maximum(a, b) }
        ENTRY main { x = f32[2] parameter(0) y = f32[3] parameter(1)
          ROOT z = (f32[2], f32[3]) all-reduce(x, y), replica_groups={}, to_apply=max }"""
    for _ in range(2):
        with pytest.warns(UserWarning, match="may ignore a NaN. Reduce one array at a time"):
            cpu.compile(text, replicas=2, cache=tmp_path)

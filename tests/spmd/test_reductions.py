"""The reductions that XLA's own collectives get wrong or refuse on some platform."""

import ml_dtypes
import numpy as np
import pytest

from xlaplug import errors, spmd
from xlaplug._programs.array_type import ArrayType

FLOATS = ["float8_e4m3fn", "float8_e5m2", "bfloat16", "float16", "float32", "float64"]
GROUPS = [[7, 0, 2, 1], [3, 6, 5, 4]]


def check(mesh, shards, op, exact_dtype):
    """Check that both collectives give NumPy's reduction in `exact_dtype`, rounded once."""
    x = mesh.from_shards(shards)
    whole = spmd.all_reduce(x, groups=GROUPS, op=op)
    parts = spmd.reduce_scatter(x, groups=GROUPS, op=op, dim=1)
    for group in GROUPS:
        expected = getattr(shards[group].astype(exact_dtype), op)(0).astype(shards.dtype)
        for rank, part in zip(group, np.hsplit(expected, len(group)), strict=True):
            for got, wanted in ((whole.shards[rank], expected), (parts.shards[rank], part)):
                assert got.dtype == shards.dtype
                np.testing.assert_array_equal(
                    np.asarray(got).astype(exact_dtype), wanted.astype(exact_dtype), strict=True
                )


def integers(low, high, name, seed=0):
    values = np.random.default_rng(seed).integers(low, high, (8, 3, 8))
    return values.astype(np.float64).astype(ArrayType(name, ()).dtype)


@pytest.mark.parametrize("op", ["prod", "sum", "mean"])
@pytest.mark.parametrize("name", ["complex64", "complex128"])
def test_complex_numbers(mesh, name, op):
    check(mesh, integers(-4, 5, name) + 1j * integers(-4, 5, name, seed=1), op, np.complex128)


@pytest.mark.parametrize("pinned", [True, False])
def test_a_complex_product_is_multiplied_locally(eight, pinned):
    mesh = spmd.Mesh(eight, data=2)
    x = mesh.from_shards(np.array([[1j, 2], [1j, 1 + 1j]], np.complex64))
    for collective in (spmd.all_reduce, spmd.reduce_scatter):
        y = collective(x, "data", op="prod", pin_layout=pinned)
        assert (np.asarray(y.shards[0])[0], np.asarray(y.shards[1])[-1]) == (-1, 2 + 2j)
    for program in mesh.programs:
        text = program.optimized_program()
        assert ("to_apply" in text, "constrain_layout=true" in text) == (False, pinned)


@pytest.mark.parametrize("shape", [(), (0, 2)])
@pytest.mark.parametrize("width", [1, 2])
def test_a_complex_product_of_unusual_shards(mesh, shape, width):
    x = mesh.from_shards([np.full(shape, 1j, np.complex64)] * 8)
    y = spmd.all_reduce(x, groups=np.arange(8).reshape(-1, width), op="prod")
    np.testing.assert_array_equal(y.shards[0], np.full(shape, 1j**width, np.complex64), strict=True)


@pytest.mark.parametrize("op", ["sum", "mean", "prod", "min", "max"])
@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2"])
def test_8_bit_floats_are_rounded_once(mesh, name, op):
    check(mesh, integers(-7, 8, name), op, np.float64)


@pytest.mark.parametrize("op", ["sum", "prod", "min", "max"])
@pytest.mark.parametrize("name", ["int8", "uint8", "int16", "uint16"])
def test_narrow_integers_wrap_around(mesh, name, op):
    check(mesh, integers(np.iinfo(name).min, np.iinfo(name).max, name), op, np.int64)


@pytest.mark.parametrize("op", ["min", "max"])
def test_booleans(mesh, op):
    check(mesh, integers(0, 2, "bool"), op, np.int64)


@pytest.mark.parametrize(
    ("name", "op"),
    [
        ("bool", "sum"),
        ("bool", "prod"),
        ("uint8", "mean"),
        ("complex64", "max"),
        ("int4", "sum"),
        ("float8_e4m3fnuz", "sum"),
    ],
)
def test_an_unsupported_dtype_or_reduction_is_refused(mesh, name, op):
    x = mesh.from_shards(integers(0, 2, name)[:, 0])
    for collective in (spmd.all_reduce, spmd.reduce_scatter):
        with pytest.raises(errors.Error, match=rf"{name}.*Convert it"):
            collective(x, "model", op=op)


@pytest.mark.parametrize("op", ["min", "max"])
@pytest.mark.parametrize("name", FLOATS)
def test_min_and_max_of_floats_keep_a_nan(mesh, name, op):
    dtype = ArrayType(name, ()).dtype
    limits = ml_dtypes.finfo(dtype)
    shards = np.random.default_rng(0).normal(size=(8, 3, 8)).astype(dtype)
    for rank in range(8):
        shards[rank, 0, rank] = np.nan if rank % 2 else -np.nan
    shards[0, 1, :4] = np.inf, -np.inf, limits.max, limits.min
    shards[:, 1, 4] = limits.smallest_normal
    check(mesh, shards, op, np.float64)

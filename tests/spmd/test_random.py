import re

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xlaplug import errors
from xlaplug.spmd import Generator, Mesh

KINDS = ["bits", "uniform", "normal"]
SPECS = ["data", (None, "model"), ("model", "data"), [("data", "model")], [None, ("model", "data")]]


@pytest.mark.parametrize("kind", ["bits", "uniform"])
def test_the_first_draw_matches_jax(mesh, kind):
    ours = getattr(Generator(7), kind)(mesh, (9, 6), ("model", "data"))
    theirs = getattr(jax.random, kind)(jax.random.key(7), (9, 6))
    np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.float64, marks=pytest.mark.slow)])
def test_normal_follows_box_muller_and_has_the_same_bits_in_any_shard(mesh, dtype):
    one, options = mesh[0, 0], {"dtype": dtype, "mean": 0.3, "std": 1.7}
    whole = np.asarray(Generator(0).normal(one, (301, 53), **options))
    columns = Generator(0).normal(mesh[0], (301, 53), (None, "model"), **options)
    np.testing.assert_array_equal(columns, whole)
    singles = Generator(0).normal(mesh, 8, [("data", "model")], **options)
    np.testing.assert_array_equal(singles, whole[0, :8])

    words = [
        np.asarray(Generator(s).bits(one, whole.shape, dtype="uint64")) for s in (0, 2**64 - 1)
    ]
    if dtype is np.float32:
        words[1] = words[0] << 32
    digits = np.finfo(dtype).nmant
    u, v = (((word >> (64 - digits)) + 0.5) / 2**digits for word in words)
    expected = 0.3 + 1.7 * np.sqrt(-2 * np.log(u)) * np.sin(np.pi * (v - 0.5))
    np.testing.assert_allclose(whole, expected, rtol=0, atol=25 * np.finfo(dtype).eps)


@settings(max_examples=6)
@given(
    st.sampled_from(KINDS),
    st.tuples(st.integers(0, 11), st.integers(1, 37)),
    st.sampled_from(SPECS),
    st.sampled_from([0, 2**32 - 5, 2**64 - 5]),
)
def test_every_split_gives_the_unsharded_values(mesh, kind, shape, spec, offset):
    split, whole = Generator(1, offset), Generator(1, offset)
    x = getattr(split, kind)(mesh, shape, spec)
    expected = np.asarray(getattr(whole, kind)(mesh[0, 0], shape))
    np.testing.assert_array_equal(x, expected, strict=True)
    for rank, index in x.indices.items():
        np.testing.assert_array_equal(x.shards[rank], expected[index], strict=True)
    assert split.offset == whole.offset == (offset + np.prod(shape).item()) % 2**64


def test_the_state_advances_by_the_whole_array(mesh, eight):
    stream = np.asarray(Generator(3).bits(mesh, 20))
    for ranks in ([], [3]):
        generator = Generator(3)
        generator.bits(Mesh(eight, data=4, ranks=ranks), 10, "data")
        np.testing.assert_array_equal(generator.bits(mesh, 10), stream[10:])


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_ranges_and_moments(mesh, dtype):
    generator, one = Generator(0), mesh[0, 0]
    uniform = np.asarray(generator.uniform(one, 20000, dtype=dtype, low=2, high=3))
    normal = np.asarray(generator.normal(one, 20000, dtype=dtype, mean=1, std=2), float)
    assert (uniform.dtype.name, uniform.min() >= 2, uniform.max() < 3) == (dtype, True, True)
    moments = [uniform.astype(float).mean(), normal.mean(), normal.std()]
    np.testing.assert_allclose(moments, [2.5, 1, 2], atol=0.04)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("bits", {"dtype": float}, "one of uint32"),
        ("bits", {"shape": (-1,)}, "whole number"),
        ("uniform", {"low": 1}, "Make low < high"),
        ("normal", {"mean": np.nan}, "finite float32"),
        ("normal", {"std": -1}, "at least 0"),
    ],
)
def test_a_refused_draw_leaves_the_state_unchanged(mesh, kind, options, message):
    generator = Generator(0)
    with pytest.raises(errors.InvalidArgumentError, match=message):
        getattr(generator, kind)(mesh, **{"shape": 4, **options})
    assert generator.offset == 0


DRAW = """
import numpy as np, xlaplug
from xlaplug import spmd

def draw(client, ranks):
    mesh, generator = spmd.Mesh(client, stage=3, model=2, ranks=ranks), spmd.Generator(5)
    uneven = generator.normal(mesh, (7, 5), ("stage", "model"))
    summed = spmd.all_reduce(generator.uniform(mesh, (3, 4), ("stage", "model")), "model")
    for rank in mesh.ranks:
        values = (np.asarray(x.shards[rank]).tobytes() for x in (uneven, summed))
        yield str(rank), b"".join(values).hex()
"""


@pytest.mark.slow
def test_real_and_simulated_ranks_draw_the_same_values(eight, job):
    main = """
client = xlaplug.create_client("cpu")
for rank, values in draw(client, xlaplug.World.from_env()):
    say("drew", rank, values)
"""
    real = re.findall(r"drew (\d) (\w+)", job.launch("-n", 3, code=DRAW + main).succeeds())
    exec(DRAW, names := {})
    assert sorted(real) == list(names["draw"](eight, None))
    assert len({values for _, values in real}) == 6

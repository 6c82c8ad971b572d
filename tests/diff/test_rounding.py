"""What an honest plugin does otherwise than the reference is no fault."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from support.comparing import named, normal, with_defects
from xlaplug import testing
from xlaplug._compare import rounding

X = normal(64, 16)
WAVE = np.linspace(0.1, 2, 64, dtype=np.float32)


def cancelling(x):
    return jnp.exp(x * 1e-4) - 1


def near_a_tie(x):
    # The threshold is the reference's own value, so any other rounding flips the comparison.
    return (jnp.tanh(x[0]) > x[1]).astype(np.float32) * 100


def drifting(x):
    return lax.fori_loop(0, 300, lambda _, y: y * jnp.exp(x * 1e-6), x)


def chaotic(x):
    return lax.fori_loop(0, 200, lambda _, y: 3.9 * jnp.tanh(y) * (1 - jnp.tanh(y)), x)


def from_integers(key):
    return jnp.exp(jnp.exp(jnp.exp(jax.random.uniform(key, (64,)))))


@pytest.mark.parametrize(
    ("function", "argument"),
    [
        (cancelling, X),
        (near_a_tie, None),
        (drifting, WAVE),
        (chaotic, WAVE),
        (from_integers, np.array([1, 2], np.uint32)),
    ],
)
def test_functions_that_round_otherwise(function, argument):
    if argument is None:
        argument = np.stack([WAVE, jnp.tanh(WAVE)])
    # The results do differ, so that the rules have something to decide.
    exact = with_defects("functions_round_otherwise", function, argument, rtol=0)
    assert not exact["agree"]
    assert named(with_defects("functions_round_otherwise", function, argument)) == []


@pytest.mark.parametrize("function", [lax.lgamma, lax.digamma])
def test_gamma_functions_near_their_zeros(function):
    x = np.linspace(0.5, 2.5, 200, dtype=np.float32)
    assert not with_defects("functions_round_otherwise", function, x, rtol=0)["agree"]
    assert named(with_defects("functions_round_otherwise", function, x)) == []


@pytest.mark.parametrize("precision", ["default", "highest"])
def test_rounded_operands_are_explained_where_they_are_permitted(precision):
    report = with_defects(
        "dot_has_reduced_precision", lambda x: jnp.dot(x.T, x, precision=precision), X
    )
    assert named(report) == ["dot_general"]
    assert any("TF32" in note for note in report["notes"]) == (precision == "default")


def test_a_fault_among_honest_differences():
    report = with_defects(
        "functions_round_otherwise,sine_is_cosine", lambda x: cancelling(jnp.sin(x)), X
    )
    assert named(report) == ["sine"]


@pytest.mark.parametrize("x", [normal(256, 256), np.full(20_000, 0.1, np.float32)])
def test_a_long_sum_from_left_to_right(x):
    testing.assert_agrees(jax.jit(lambda x: jnp.vdot(x, x)).lower(x), x, plugin="cpu")


def test_special_values_and_pytrees():
    special = np.array([np.nan, np.inf, -np.inf, 0, -0.0, 1e-40, 3e38, -1], np.float32)
    arguments = {"x": special, "half": special.astype(jnp.bfloat16)}, jax.random.key(3)

    def function(values, key):
        x = values["x"] + jax.random.normal(key, (8,)) * 1e-30
        return [f(y) for f in (jnp.log, jnp.tanh, jax.nn.softmax) for y in (x, values["half"])]

    testing.assert_agrees(jax.jit(function).lower(*arguments), *arguments, plugin="cpu")


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16, np.float32, np.float64])
def test_a_move_is_one_unit_in_the_last_place_and_keeps_ties(dtype):
    x = np.random.default_rng(0).uniform(1.1, 1.9, 1000).astype(dtype)
    (moved,) = rounding.moved((np.concatenate([x, -x]),), seed=1)
    steps = (moved[:1000].astype(float) - x.astype(float)) / rounding.epsilon(x.dtype.name)
    assert set(steps) == {-1, 1}
    np.testing.assert_array_equal(moved[1000:], -moved[:1000])


def test_large_integers_that_are_one_double_still_differ():
    first, second = np.array([2**60], np.int64), np.array([2**60 + 1], np.int64)
    assert rounding.distance((first,), (second,)).tolist() == [[1]]

"""Faults that a comparison of the results' overall size would miss."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from support.comparing import line_of, named, normal, with_defects
from support.miscompiling import MiscompilingPlugin

X = normal(16, 16)
HALF = X.astype(jnp.bfloat16)


def masked(x):
    return jnp.where(jnp.tri(16, dtype=bool), jnp.tanh(x) + x, -1e9)


def with_random_bits(state, x):
    return lax.cond(
        x[0, 0] > -9, lambda: x + lax.rng_bit_generator(state, x.shape)[1] % 2, lambda: -x
    )


def drawn_twice(state):
    state, first = lax.rng_bit_generator(state, (100,))
    return first, lax.rng_bit_generator(state, (100,))[1]


def attention(x):
    return x + jax.nn.softmax(jnp.where(jnp.tri(16, dtype=bool), x, -1e9)) @ x


def two_shapes(x, y):
    return x - x.T, y + 1e-3 * (y - y[::-1])


def windows(x):
    return lax.reduce_window(x, -np.inf, jnp.logaddexp, (2,), (2,), "VALID")


def pooled(x):
    return lax.reduce_window(x, -np.inf, lax.max, (2, 2), (2, 2), "VALID").sum()


@pytest.mark.parametrize(
    ("defect", "function", "arguments", "culprit"),
    [
        # An update is near the weights' own rounding.
        ("reverse_does_nothing", lambda w, g: w - 1e-3 * g[::-1], (HALF, HALF.T), "reverse"),
        # Rounding moves some indices much further than the fault moves them all.
        ("iota_starts_at_one", lambda x: jnp.argsort(x.ravel()), (HALF,), "iota"),
        ("fused_tanh_and_add", masked, (X,), "tanh add"),
        # Generated values are never so small, and one element in 256 is.
        (
            "small_exponentials_are_zero",
            lambda x: jnp.exp(x.at[0, 0].set(-30)),
            (X,),
            "exponential",
        ),
        (
            "negate_subtracts_from_zero",
            lambda y, x: lax.atan2(-y, x),
            (abs(X) * 0, -abs(X)),
            "negate atan2",
        ),
        ("first_branch_is_always_taken", with_random_bits, (np.arange(4, dtype="u4"), X), "case"),
        ("random_state_stays", drawn_twice, (np.arange(4, dtype="u4"),), "rng_bit_generator"),
        # The theoretical bound for adding so many terms from left to right is 6%.
        ("sum_loses_its_last_rows", jnp.sum, (abs(normal(2**20)),), "reduce"),
        # The leak is smaller than the rounding of the result.
        ("masked_exponentials_leak", attention, (HALF,), "exponential"),
        ("ties_are_not_greater_or_equal", jax.grad(pooled), (np.round(X),), "compare"),
        ("subtract_is_swapped_for_odd_rows", two_shapes, (HALF, HALF[:, :7]), "subtract"),
        ("masked_exponentials_leak", windows, (X[0],), "exponential"),
        ("every_third_dot_is_wrong", lambda x: jnp.tanh(x @ x), (X,), "dot_general"),
        ("sine_is_cosine", lambda x: jnp.sin(abs(x * (1 + 2j))), (X,), "sine"),
    ],
)
def test_it_is_found(defect, function, arguments, culprit):
    assert named(with_defects(defect, function, *arguments)) == [culprit]


def test_a_reference_that_runs_only_single_operations_is_not_called_agreement():
    options = ["defects=tanh_and_add_are_refused_together"]
    settings = {"reference": MiscompilingPlugin(), "reference_options": options}
    report = with_defects("fused_tanh_and_add", masked, X, **settings)
    assert report["agree"] is None
    assert "cannot run the operations together" in report["unchecked"][0]


def test_a_tolerance_applies_to_each_operation_too():
    report = with_defects("reverse_does_nothing", lambda w: w - 1e-5 * w[::-1], X, rtol=1e-2)
    assert named(report) == ["reverse"]


def test_a_mask_does_not_widen_a_relative_tolerance():
    assert named(with_defects("fused_tanh_and_add", masked, X, rtol=1e-6)) == ["tanh add"]


def test_a_constant_has_the_line_that_uses_it():
    def function(x):
        y = jnp.sin(x)
        return y * 0.3

    (culprit,) = with_defects("constants_are_rounded", function, X)["culprits"]
    assert (culprit["operation"], culprit["location"]) == (
        "stablehlo.constant",
        line_of(function, "0.3"),
    )


def test_a_branch_that_cannot_be_compared_whole_is_not_called_agreement():
    def function(x):
        return jax.lax.cond(x[0, 0] > -9, lambda: lax.rng_uniform(0.0, 1.0, x.shape), lambda: -x)

    report = with_defects("first_branch_is_always_taken", function, X)
    assert report["agree"] is None
    assert "draws random numbers" in report["unchecked"][0]

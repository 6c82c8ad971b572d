"""Each planted defect is found, and is put down to the operation at fault and to no other."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from support.comparing import line_of, named, normal, with_defects
from xlaplug import testing

X, W = normal(8, 16), normal(16, 7, seed=1) / 4


def layer(x, w):
    hidden = jnp.tanh(jnp.sin(x) @ w) + x[:, :7]
    scores = jnp.exp(hidden - hidden.max(-1, keepdims=True))
    return scores / scores.sum(-1, keepdims=True), (x - 2 * x[::-1]).sum()


@pytest.mark.parametrize(
    ("defect", "culprit"),
    [
        ("sine_is_cosine", "sine"),
        ("tanh_is_slightly_large", "tanh"),
        ("dot_has_reduced_precision", "dot_general"),
        ("subtract_is_swapped_for_odd_rows", "subtract"),
        ("fused_tanh_and_add", "tanh add"),
        # The program has it only inside a reduction.
        ("maximum_is_minimum", "maximum"),
    ],
)
def test_a_defect_in_a_layer(defect, culprit):
    report = with_defects(defect, layer, X, W)
    assert named(report) == [culprit]
    (found,) = report["culprits"]
    assert found["kind"] == "wrong"
    assert found["location"].startswith(f"{__file__}:")


def test_an_honest_plugin_agrees():
    report = with_defects("", layer, X, W)
    assert (report["agree"], report["culprits"], report["unchecked"]) == (True, [], [])
    assert {"operation": "stablehlo.tanh", "dtype": "float32", "verdict": "pass"} in report[
        "operators"
    ]


def test_every_culprit_is_reported_with_its_own_line():
    def function(x, w):
        first = jnp.sin(x)
        second = jnp.sin(first[:2] @ w)
        third = jnp.tanh(second) + 3
        return jnp.cbrt(lax.atan2(third, second)), lax.rsqrt(x * x)

    defects = "sine_is_cosine,fused_tanh_and_add,atan2_and_cbrt_are_refused,rsqrt_crashes"
    report = with_defects(defects, function, X, W)
    assert {(x["operation"], x["kind"], x["location"]) for x in report["culprits"]} == {
        ("stablehlo.sine", "wrong", line_of(function, "first =")),
        ("stablehlo.sine", "wrong", line_of(function, "second =")),
        ("stablehlo.add", "wrong", line_of(function, "third =")),
        ("stablehlo.atan2", "refused", line_of(function, "return")),
        ("stablehlo.cbrt", "refused", line_of(function, "return")),
        ("stablehlo.rsqrt", "crash", line_of(function, "return")),
    }
    assert "SIGABRT while compiling" in str(report["culprits"])
    verdicts = {x["operation"].partition(".")[2]: x["verdict"] for x in report["operators"]}
    assert [verdicts[x] for x in ("cbrt", "rsqrt", "tanh")] == ["unsupported", "fail", "pass"]


def test_a_hang():
    report = with_defects("floor_hangs", lambda x: jnp.floor(x) * x, X, timeout=5)
    assert [(x["operation"], x["kind"]) for x in report["culprits"]] == [
        ("stablehlo.floor", "hang")
    ]


def test_one_bad_dtype():
    def function(x):
        return jnp.exp(x), jax.nn.softmax(x.astype(jnp.bfloat16))

    report = with_defects("exponential_is_wrong_in_bfloat16", function, X)
    assert [(x["operation"], x["dtype"]) for x in report["culprits"]] == [
        ("stablehlo.exponential", "bfloat16")
    ]


def test_a_fault_in_a_transfer_is_not_put_down_to_every_operation():
    report = with_defects("float16_is_read_backwards", lambda x: jnp.sin(x) * x, X.astype("f2"))
    assert [(x["operation"], x["dtype"]) for x in report["culprits"]] == [
        ("func.return", "float16")
    ]


def test_an_error_in_a_gradient_that_the_weights_round_away():
    def step(w, x):
        return w - 1e-3 * jax.grad(lambda w: jnp.sin(x @ w).mean())(w)

    assert named(with_defects("cosine_is_slightly_large", step, W, X)) == ["cosine"]


def test_a_lost_nan():
    x = np.array([1, np.nan, -np.inf, 4], np.float32)
    report = with_defects("maximum_loses_nan", lambda x: jnp.maximum(x, 2) * 3, x)
    assert named(report) == ["maximum"]
    assert "It gave 2.0 for element [1], and the reference nan." in report["culprits"][0]["message"]


def test_an_integer_that_is_off_by_one():
    x = np.array([3, 2**24 + 1], np.int32)
    report = with_defects("integer_product_goes_through_float", lambda x: x * x[:1] + 1, x)
    assert named(report) == ["multiply"]


def test_random_bits():
    key = np.array([7, 9], np.uint32)
    report = with_defects("shift_keeps_the_sign", lambda key: jax.random.uniform(key, (50,)), key)
    assert named(report) == ["shift_right_logical"]


@pytest.mark.parametrize(
    ("defects", "culprits"),
    [
        ("", []),
        ("random_bits_are_even", ["rng_bit_generator"]),
        ("random_state_is_ignored", ["rng_bit_generator"]),
        ("fused_tanh_and_add", ["tanh add"]),
    ],
)
def test_bits_that_are_left_to_the_plugin_are_compared_by_their_distribution(defects, culprits):
    def function(state):
        return jnp.tanh(lax.rng_bit_generator(state, (400,))[1] / 2.0**32) + 1

    assert named(with_defects(defects, function, np.arange(4, dtype=np.uint32))) == culprits


def test_a_function_that_is_called_from_two_lines():
    def function(x):
        first = jax.nn.log_softmax(x)
        return jax.nn.log_softmax(first * 2)

    report = with_defects("maximum_is_minimum", function, X)
    lines = {line_of(function, "first ="), line_of(function, "return")}
    assert {x["location"] for x in report["culprits"]} == lines


def test_an_operation_of_chlo_is_not_blamed_for_what_it_is_made_of():
    assert named(with_defects("sine_is_cosine", lambda x: lax.lgamma(x), X)) == ["sine"]


def test_fast_math_needs_two_operations(tmp_path):
    x, y = np.full(4, 1.5, np.float32), np.full(4, 1e8, np.float32)
    lowered = jax.jit(lambda x, y: jnp.sqrt((jnp.abs(x) + y) - y)).lower(x, y)
    fast = {"xla_cpu_enable_fast_math": True}
    report = testing.diff(lowered, x, y, plugin="cpu", reference="cpu", flags=fast, output=tmp_path)
    assert named(report) == ["add subtract"]
    # The reproducer keeps the flag.
    again = testing.diff(report["culprits"][0]["reproducer"], plugin="cpu", reference="cpu")
    assert named(again) == ["add subtract"]

"""The numerics rules use the operations that frameworks emit."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from conformance.checking import check, messages
from xlaplug.conformance._harness import Harness
from xlaplug.conformance._registry import select_rules

# For each operation: the number of its rule, and a change that a wrong backend could make.
MISTAKES = {
    "dot_general": (11, "[1, 0] x [0, 2]", "[1, 0] x [2, 0]"),
    "broadcast_in_dim": (12, "dims = [1, 2]", "dims = [2, 1]"),
    "reshape": (13, "transpose %a, dims = [1, 0]", "reshape %a"),
    "select": (14, "select %c, %a, %b", "select %c, %b, %a"),
    "minimum": (14, ".minimum", ".maximum"),
    "maximum": (14, ".maximum", ".minimum"),
    "clamp": (14, "clamp %b, %a, %d", "minimum %a, %d"),
    "gather": (15, "start_index_map = [0]", "start_index_map = [1]"),
    "convolution": (16, "[0, 1]]", "[1, 0]]"),
    "scatter": (17, "add %x, %y", "maximum %x, %y"),
    "dynamic_slice": (18, "%a, %c, %d", "%a, %d, %c"),
    "dynamic_update_slice": (18, "%0, %c, %d", "%0, %d, %c"),
    "concatenate": (19, "concatenate %a, %b", "concatenate %b, %a"),
    "pad": (19, "low = [1, 0], high = [0, 2]", "low = [0, 2], high = [1, 0]"),
    "iota": (19, "iota dim = 1", "iota dim = 0"),
    "reduce": (20, "%first, %i, %j", "%first, %j, %i"),
    "reduce_window": (21, "maximum %x, %y", "minimum %x, %y"),
    "select_and_scatter": (21, "compare GE", "compare LE"),
    "sort": (22, "dimension = 1", "dimension = 0"),
    "and": (23, ".and", ".or"),
    "or": (23, ".or", ".xor"),
    "xor": (23, ".xor", ".or"),
    "not": (23, ".not", ".negate"),
    "shift_left": (23, "shift_left", "shift_right_logical"),
    "shift_right_logical": (23, "right_logical", "right_arithmetic"),
    "remainder": (23, ".remainder", ".divide"),
    "bitcast_convert": (23, "bitcast_convert", "convert"),
    "rsqrt": (24, "rsqrt", "sqrt"),
    "logistic": (24, "logistic", "tanh"),
    "cosine": (24, "cosine", "sine"),
    "log_plus_one": (24, "log_plus_one", "log"),
    "exponential_minus_one": (24, "exponential_minus_one", "exponential"),
    "divide": (24, "divide %a, %b", "divide %b, %a"),
    "power": (24, "power %a, %b", "power %b, %a"),
    "negate": (25, ".negate", ".abs"),
    "abs": (25, ".abs", ".negate"),
    "sign": (25, ".sign", ".tanh"),
    "floor": (25, ".floor", ".round_nearest_even"),
    "ceil": (25, ".ceil", ".round_nearest_afz"),
    "round_nearest_even": (25, "nearest_even", "nearest_afz"),
    "case": (26, "return %twice", "return %a"),
    "call": (26, "func.call @twice(%a)", "stablehlo.abs %a"),
    "dot_general of bfloat16": (
        27,
        "return %0",
        "%p = stablehlo.reduce_precision %0, format = e8m7 : tensor<8x8xf32>\nreturn %p",
    ),
    "convert": (
        27,
        "convert %b : (tensor<37x5xf32>) -> tensor<37x5xbf16>",
        "constant dense<1.0> : tensor<37x5xbf16>",
    ),
}


def loss(weights, images, tokens, key):
    """A convolution, pooling, an embedding, attention, dropout and a classifier."""
    kernel, table = weights
    x = jax.lax.conv_general_dilated(
        images, kernel, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC")
    )
    x = jax.lax.reduce_window(
        jax.nn.relu(x), -np.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID"
    )
    x = jax.nn.standardize(jnp.concatenate([x.reshape(2, 4, 8), table[tokens]], 1))
    scores = jnp.where(jnp.tri(7, dtype=bool), jnp.einsum("bqd,bkd->bqk", x, x), -1e9)
    x = jax.nn.gelu(jax.nn.softmax(scores) @ x) * jax.random.bernoulli(key, 0.9, x.shape)
    x, _ = jax.lax.scan(lambda h, row: (jax.nn.sigmoid(h + row), h), x[:, 0], x.swapaxes(0, 1))
    logits = jax.nn.log_softmax(x)
    return -jnp.take_along_axis(logits, tokens, 1).mean(), (logits.argmax(1), jnp.sort(logits))


def operations_in(text):
    return set(re.findall(r"(?<!#)stablehlo\.(\w+)", text))


def test_the_rules_have_every_operation_of_a_training_step():
    class Compiled(Exception):
        pass

    class Collector(Harness):
        def compile(self, code):
            raise Compiled(code)

    covered = set()
    for rule in select_rules(["numerics"]):
        with pytest.raises(Compiled) as sent:
            rule.check(Collector(None, None, {}, {}))
        covered |= operations_in(str(sent.value))
    shaped = jax.ShapeDtypeStruct
    weights = (shaped((3, 3, 1, 8), np.float32), shaped((10, 8), np.float32))
    arguments = (
        shaped((2, 4, 4, 1), np.float32),
        shaped((2, 3), np.int32),
        shaped((2,), np.uint32),
    )
    step = jax.jit(jax.value_and_grad(loss, has_aux=True)).trace(weights, *arguments)
    emitted = operations_in(step.lower(lowering_platforms=("tpu",)).as_text())
    assert len(emitted) > 30
    assert emitted - covered == set()


@pytest.mark.parametrize(
    ("operation", "lacking"),
    [
        ("dot_general", {7, 11, 27}),
        ("broadcast_in_dim", {12}),
        ("reshape", {13}),
        ("select ", {14, 20}),
        ("gather", {15}),
        ("convolution", {16}),
    ],
)
def test_a_backend_that_lacks_an_operation_does_not_pass(
    defective, monkeypatch, operation, lacking
):
    monkeypatch.setenv("DEFECT", "operation absent")
    monkeypatch.setenv("OPERATION", f"stablehlo.{operation}")
    verdicts = check(defective, "numerics")[1]
    assert {name: x for name, x in verdicts.items() if x != "pass"} == {
        f"numerics-{number}": "unsupported" for number in lacking
    }


@pytest.mark.parametrize("operation", MISTAKES)
def test_a_wrong_operation_is_caught(defective, monkeypatch, operation):
    number, right, wrong = MISTAKES[operation]
    monkeypatch.setenv("DEFECT", "program changed")
    monkeypatch.setenv("FROM", right)
    monkeypatch.setenv("TO", wrong)
    (message,) = messages(defective, f"numerics-{number}").values()
    assert re.fullmatch(r".* is \[.*\], not \[.*\]\.", message, re.DOTALL)
    if number in (24, 25):
        assert message.startswith(f"The result of stablehlo.{operation} (float32) is")

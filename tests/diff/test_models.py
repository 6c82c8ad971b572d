"""Whole training steps: no false alarm between honest plugins, and a defect is still found."""

import pytest

from support import models
from support.comparing import named, with_defects
from xlaplug import testing

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("model", models.MODELS)
def test_no_false_alarm(model, dtype):
    lowered, arrays = models.training_step(model, dtype)
    testing.assert_agrees(lowered, *arrays, plugin="cpu")


def test_no_false_alarm_from_a_compiler_that_rounds_every_narrow_value():
    lowered, arrays = models.training_step("lstm", "bfloat16", weights_dtype="float32")
    strict = {"xla_allow_excess_precision": False}
    testing.assert_agrees(lowered, *arrays, plugin="cpu", flags=strict)


def test_two_defects_in_a_transformer():
    lowered, arrays = models.training_step("transformer", "float32", layers=1)
    report = with_defects("dot_has_reduced_precision,fused_tanh_and_add", lowered, *arrays)
    assert named(report) == ["dot_general", "tanh add"]

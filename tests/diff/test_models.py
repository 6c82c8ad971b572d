"""Whole training steps: no false alarm between honest plugins, and a defect is still found."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

from support import models
from support.comparing import named, with_defects
from support.jobs import require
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


PRETRAINED = """
import sys, torch, transformers

name = sys.argv[1]
torch.manual_seed(0)
for dtype in (torch.float32, torch.bfloat16):
    model = transformers.AutoModel.from_pretrained(name, dtype=dtype).eval()
    is_vision = "resnet" in name
    x = torch.randn(1, 3, 64, 64, dtype=dtype) if is_vision else torch.randint(999, 9999, (1, 16))
    settings = {"use_cache": False} if "gpt" in name else {}
    with torch.no_grad():
        torch.compile(lambda x: model(x, **settings).last_hidden_state, backend="xlaplug")(x)
"""


@pytest.mark.pretrained
@pytest.mark.parametrize(
    "name",
    ["distilbert/distilgpt2", "microsoft/resnet-50", "sentence-transformers/all-MiniLM-L6-v2"],
)
def test_no_false_alarm_on_a_recorded_pretrained_model(name, tmp_path, monkeypatch):
    require(find_spec("transformers"), "transformers")
    monkeypatch.chdir(tmp_path)
    command = ["trace", "--record", "rec", "--", sys.executable, "-c", PRETRAINED, name]
    subprocess.run([sys.executable, "-m", "xlaplug_cli", *command], check=True)
    report = testing.diff("rec", plugin="cpu")
    assert report["culprits"] == []
    assert (report["agree"], report["complete"], report["calls"]["compared"]) == (True, True, 2)
    dots = (
        x for x in report["operators"] if x["operation"].endswith(("dot_general", "convolution"))
    )
    assert {x["dtype"] for x in dots} == {"float32", "bfloat16"}

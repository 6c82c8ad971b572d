"""The commands on the pages about running programs and jobs, as they are typed."""

import json
import os
from pathlib import Path

import pytest

from support.environments import build_library, forwarding_to
from support.manual import blocks_of, shell_blocks
from support.programs import DOUBLE

# Every command, with its exit status and something that it says.
OUTCOMES = {
    "xlaplug launch -n 4 --plugin jaxlib -- python docs/examples/train.py": (0, "step 100: loss"),
    "xlaplug compile step.mlir --plugin tpu --topology v5e:2x2 --donate 0": (0, "TPU v5 lite"),
}


def case(block):
    marks = [pytest.mark.vendor] * ("--plugin tpu" in block.text)
    return pytest.param(block, id=block.page, marks=marks)


# test_run_tutorial.py runs the tutorial, whose steps depend on each other.
@pytest.mark.parametrize("block", [case(x) for x in shell_blocks("running") if x.page != "run"])
def test_commands(block, shell, use_wheel):
    if "--plugin tpu" in block.text:
        use_wheel("tpu")
        os.environ.update(TPU_LOG_DIR="disabled", ALLOW_MULTIPLE_LIBTPU_LOAD="1")
        Path("step.mlir").write_text(DOUBLE)
    for command in block.commands:
        status, words = OUTCOMES[command]
        assert words in shell(command, status)


def test_the_plugin_file(shell, cpu_library):
    (block,) = blocks_of("configuration", "json")
    Path("acme.json").write_text(block.text)
    build_library(Path("libpjrt_acme.so").absolute(), forwarding_to(cpu_library))
    (option,) = json.loads(shell("xlaplug info acme.json --json"))["options"]
    assert (option["name"], option["value"]) == ("lanes", 4)

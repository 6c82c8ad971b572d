"""The manual's commands, as they are typed."""

import json
import os
import shlex
import tomllib
import venv
from importlib.util import find_spec
from pathlib import Path

import pytest

from support import acme
from support.environments import build_library, forwarding_to
from support.manual import BLOCKS, blocks_of
from support.programs import DOUBLE

RUN_ELSEWHERE = {
    "README": ".ci/run",
    "launching": "tests/jobs/test_other_launchers.py",
    "writing-a-plugin": "test_walkthrough.py",
}

# Every command, with its exit status and something that it says.
OUTCOMES = {
    "python docs/examples/transformer.py": (0, ""),
    "xlaplug launch -n 4 --plugin jaxlib -- python docs/examples/train.py": (0, "step 100: loss"),
    "xlaplug run block.mlir input_?.npy --output results": (0, "output_1.npy"),
    "xlaplug compile step.mlir --plugin tpu --topology v5e:2x2 --donate 0": (0, "TPU v5 lite"),
    "xlaplug bench block.mlir --plugin cpu --plugin jaxlib": (0, "Relative"),
    "xlaplug doctor": (0, "gave the right answer"),
    "xlaplug doctor cuda": (1, "plugin-not-installed"),
    "xlaplug doctor --python ~/broken/venv": (0, "neither JAX nor a plugin"),
    "xlaplug doctor --fix --python ~/broken/venv": (0, "neither JAX nor a plugin"),
    "xlaplug doctor --fix --yes --python ~/broken/venv": (0, "neither JAX nor a plugin"),
    "xlaplug doctor --markdown": (0, "| `cpu` | passed"),
    "xlaplug launch -- xlaplug doctor --distributed": (0, "gave the right answer"),
    "JAX_PLATFORMS=acme python train.py": (0, "4 devices"),
    "PJRT_DEVICE=ACME python train.py": (0, "4 devices"),
    "xlaplug trace --record rnn-run -- python docs/examples/rnn.py": (0, "loss"),
    "xlaplug diff rnn-run --plugin cpu": (0, "All agree"),
    "xlaplug check acme": (0, "known"),
    "xlaplug check acme --operators --group neg,abs --html operators.html": (0, "acme with jaxlib"),
    "JAX_PLATFORMS=acme xlaplug trace -- python train.py": (0, "PJRT_Client_Compile"),
    "xlaplug trace --record rec -- python train.py": (0, "1 call(s) of 1 program(s)"),
}
TRAIN = {
    "JAX": "import jax; print(jax.numpy.add(jax.device_count(), 0), 'devices')",
    "PJRT": "import torch_xla; print(torch_xla.runtime.global_runtime_device_count(), 'devices')",
}


def case(block):
    marks = [pytest.mark.vendor] * ("--plugin tpu" in block.text)
    if "PJRT_DEVICE=ACME" in block.text:
        absent = not find_spec("torch_xla")
        marks += [pytest.mark.torch_xla, pytest.mark.skipif(absent, reason="needs torch_xla")]
    return pytest.param(block, id=block.page, marks=marks)


@pytest.mark.parametrize(
    "block", [case(x) for x in BLOCKS if x.language == "sh" and x.page not in RUN_ELSEWHERE]
)
def test_commands(block, shell, site, folder, use_wheel):
    if "acme" in block.text.lower():
        acme.install(site)
    if " train.py" in block.text:
        Path("train.py").write_text(TRAIN["PJRT" if "PJRT_DEVICE" in block.text else "JAX"])
    if "--plugin tpu" in block.text:
        use_wheel("tpu")
        os.environ.update(TPU_LOG_DIR="disabled", ALLOW_MULTIPLE_LIBTPU_LOAD="1")
        Path("step.mlir").write_text(DOUBLE)
    if "~/broken" in block.text:
        os.environ["HOME"] = str(folder)
        venv.create(folder / "broken/venv")
    for command in block.commands:
        status, words = OUTCOMES[command]
        assert words in shell(command, status)


def test_the_entry_point(site, shell, cpu_library):
    (declaration,), (example, *_) = (blocks_of("plugin-class", x) for x in ("toml", "python"))
    ((group, names),) = tomllib.loads(declaration.text)["project"]["entry-points"].items()
    site.file("acme_plugin.py", example.text.partition("xlaplug.register_plugin")[0])
    site.package("acme", "\n".join([f"[{group}]", *(f"{k} = {v}" for k, v in names.items())]))
    assert "Lanes per chip" in shell(f"ACME_LIBRARY={shlex.quote(cpu_library)} xlaplug info acme")


def test_the_plugin_file(shell, cpu_library):
    (block,) = blocks_of("configuration", "json")
    Path("acme.json").write_text(block.text)
    build_library(Path("libpjrt_acme.so").absolute(), forwarding_to(cpu_library))
    (option,) = json.loads(shell("xlaplug info acme.json --json"))["options"]
    assert (option["name"], option["value"]) == ("lanes", 4)

"""The commands on the pages about the doctor, hardware and frameworks, as they are typed."""

import os
import venv
from importlib.util import find_spec
from pathlib import Path

import pytest

from support import acme
from support.manual import shell_blocks

# Every command, with its exit status and something that it says.
OUTCOMES = {
    "xlaplug doctor": (0, "gave the right answer"),
    "xlaplug doctor cuda": (1, "plugin-not-installed"),
    "xlaplug doctor --python ~/broken/venv": (0, "neither JAX nor a plugin"),
    "xlaplug doctor --fix --python ~/broken/venv": (0, "neither JAX nor a plugin"),
    "xlaplug doctor --fix --yes --python ~/broken/venv": (0, "neither JAX nor a plugin"),
    "xlaplug doctor --markdown": (0, "| `cpu` | passed"),
    "xlaplug launch -- xlaplug doctor --distributed": (0, "gave the right answer"),
    "JAX_PLATFORMS=acme python train.py": (0, "4 devices"),
    "PJRT_DEVICE=ACME python train.py": (0, "4 devices"),
}
TRAIN = {
    "JAX": "import jax; print(jax.numpy.add(jax.device_count(), 0), 'devices')",
    "PJRT": "import torch_xla; print(torch_xla.runtime.global_runtime_device_count(), 'devices')",
}


def case(block):
    marks = []
    if "PJRT_DEVICE=ACME" in block.text:
        absent = not find_spec("torch_xla")
        marks += [pytest.mark.torch_xla, pytest.mark.skipif(absent, reason="needs torch_xla")]
    return pytest.param(block, id=block.page, marks=marks)


# The tutorial has a test of its own, since its steps share one shell.
@pytest.mark.parametrize(
    "block", [case(block) for block in shell_blocks("diagnosing") if block.page != "diagnose"]
)
def test_commands(block, shell, site, folder):
    if "acme" in block.text.lower():
        acme.install(site)
    if " train.py" in block.text:
        Path("train.py").write_text(TRAIN["PJRT" if "PJRT_DEVICE" in block.text else "JAX"])
    if "~/broken" in block.text:
        os.environ["HOME"] = str(folder)
        venv.create(folder / "broken/venv")
    for command in block.commands:
        status, words = OUTCOMES[command]
        assert words in shell(command, status)

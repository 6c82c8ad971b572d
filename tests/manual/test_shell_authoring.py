"""The commands on the pages about writing and testing a plugin, as they are typed."""

import shlex
import tomllib
from pathlib import Path

import pytest

from support import acme
from support.manual import blocks_of, shell_blocks

# Every command, with its exit status and something that it says.
OUTCOMES = {
    "python docs/examples/transformer.py": (0, ""),
    "xlaplug bench block.mlir --plugin cpu --plugin jaxlib": (0, "Relative"),
    "xlaplug check acme": (0, "known"),
    "xlaplug check acme --operators --group neg,abs --html operators.html": (0, "acme with jaxlib"),
    "JAX_PLATFORMS=acme xlaplug trace -- python train.py": (0, "PJRT_Client_Compile"),
    "xlaplug trace --record rec -- python train.py": (0, "1 call(s) of 1 program(s)"),
}
TRAIN = "import jax; print(jax.numpy.add(jax.device_count(), 0), 'devices')"
# test_walkthrough.py runs the tutorial, whose steps depend on each other.
BLOCKS = [block for block in shell_blocks("authoring") if block.page != "write-a-plugin"]


@pytest.mark.parametrize("block", BLOCKS, ids=lambda block: block.page)
def test_commands(block, shell, site):
    if "acme" in block.text.lower():
        acme.install(site)
    if " train.py" in block.text:
        Path("train.py").write_text(TRAIN)
    for command in block.commands:
        status, words = OUTCOMES[command]
        assert words in shell(command, status)


def test_the_entry_point(site, shell, cpu_library):
    (declaration,), (example, *_) = (blocks_of("plugin-class", x) for x in ("toml", "python"))
    ((group, names),) = tomllib.loads(declaration.text)["project"]["entry-points"].items()
    site.file("acme_plugin.py", example.text.partition("xlaplug.register_plugin")[0])
    site.package("acme", "\n".join([f"[{group}]", *(f"{k} = {v}" for k, v in names.items())]))
    assert "Lanes per chip" in shell(f"ACME_LIBRARY={shlex.quote(cpu_library)} xlaplug info acme")

"""The tutorial for vendors and docs/writing-a-plugin.md, from top to bottom."""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest

from support.environments import build_library, forwarding_to
from support.manual import BLOCKS, ROOT, blocks_of
from support.programs import DOUBLE
from xlaplug._base.elf import read_elf

# Each test builds and installs a package.
pytestmark = pytest.mark.slow

WRAPPING, FROM_NOTHING, RUNNING = blocks_of("writing-a-plugin", "sh")
IDENTITY, OWN_SLOT = blocks_of("writing-a-plugin", "cpp")
COUNT_DEVICES = "python -c 'import jax; print(jax.device_count())'"


@pytest.fixture(autouse=True)
def pip_installs_into_the_site(site, folder, monkeypatch):
    options = f"--no-deps --upgrade --target {shlex.quote(str(site.root))}"
    pip = site.file("tools/pip", f'#!/bin/sh\nexec python -m pip "$@" {options}\n')
    pip.chmod(0o755)
    monkeypatch.setenv("PATH", str(pip.parent), prepend=os.pathsep)


def expect_shown(shown, output):
    """The sizes and the last digits depend on the machine, and "..." stands for any lines."""
    # A path with a space is quoted.
    output = output.replace("'", "")
    for line in shown.replace("/home/me/xlaplug", os.getcwd()).splitlines():
        assert line == "..." or re.sub(r"(?<=It gave ).*|\d+ KiB", "", line) in output


def test_the_tutorial(shell, site, monkeypatch):
    # No compiler is needed.
    os.environ.update(CC="false", CXX="false", COLUMNS="500")
    # The reader works in a clone, whose settings for pytest must not reach the new package.
    shutil.copy(ROOT / "pyproject.toml", ".")
    outputs = {}
    for block in (x for x in BLOCKS if x.page == "write-a-plugin"):
        if block.language == "sh":
            for command in block.commands:
                output = outputs[command] = shell(command, int("diff rnn-run" in command))
            if "pip install -e" in block.text:
                # Python reads no .pth file in a folder that is only on PYTHONPATH.
                (editable,) = site.root.glob("*acme*.pth")
                monkeypatch.setenv("PYTHONPATH", editable.read_text().strip(), prepend=os.pathsep)
        elif block.language == "text":
            expect_shown(block.text, output)
        else:
            written = Path("acme/src/acme/__init__.py").read_text()
            assert block.text in re.sub(r" *#.*\n", "", written)
    (traced,) = (text for command, text in outputs.items() if "trace --record" in command)
    assert "Incomplete" not in traced
    tests = outputs["pytest acme"]
    passed = int(re.search(r"(\d+) passed", tests)[1])
    assert (passed > 160, "xfailed" in tests) == (True, False)
    assert outputs["xlaplug check acme"].count("has every function that it needs") == 4


def test_around_a_library(shell, cpu_library, tmp_path):
    library = build_library(tmp_path / "it's" / "libpjrt_acme.so", forwarding_to(cpu_library))
    stand_in = ("/opt/acme/libpjrt_acme.so", shlex.quote(str(library)))
    _, _, tests, jax = (shell(command.replace(*stand_in)) for command in WRAPPING.commands)
    assert "5 xfailed" in tests
    assert "2" in jax.splitlines()


def test_from_nothing(shell, site):
    os.environ["SKBUILD_CMAKE_BUILD_TYPE"] = "None"  # quicker to compile
    Path("double.mlir").write_text(DOUBLE)
    *_, check, jax = map(shell, FROM_NOTHING.commands)
    assert "unsupported" in check
    assert "] 2.0" in jax
    assert "not implemented" in shell("xlaplug run double.mlir --plugin acme", 1)
    assert (
        "3" in shell(f"XLAPLUG_ACME_DEVICE_COUNT=3 JAX_PLATFORMS=acme {COUNT_DEVICES}").splitlines()
    )
    assert read_elf(site.root / "acme/libpjrt_acme.so").defined == {"GetPjrtApi"}

    source = Path("acme/csrc/backend.cc")
    program, _, statement = IDENTITY.text.partition("// In Compile: ")
    text = source.read_text().replace("class Backend", f"{program}\nclass Backend")
    text = text.replace("throw sdk::Unimplemented", f"{statement} //")
    slot = f"int BytesInUse(int) {{ return 7; }}\n{OWN_SLOT.text}"
    source.write_text(text.replace("XLAPLUG_PLUGIN(Backend)", slot))
    _, trace = map(shell, RUNNING.commands)
    assert "[1. 1. 1. 1. 1. 1. 1. 1.]" in trace
    assert "PJRT_Device_MemoryStats (" not in trace

"""Runs each test here with every CUDA wheel on the simulated driver, and on this machine's GPU.

A test that takes `simulated_driver` is not run on hardware, and one that is marked
`computed_values` is run nowhere else.
"""

import functools
import os
import sys
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import pytest
from packaging.version import Version

import xlaplug
from support.jobs import require

WHEELS = ("cuda12-jax", "cuda12-new", "cuda13")


class Gpus(NamedTuple):
    count: int
    release: Version
    are_simulated: bool = False

    def require(self, count=1, release="0"):
        """Skip on hardware that falls short. A simulated case must name wheels that suit it."""
        if self.count < count or self.release < Version(release):
            assert not self.are_simulated, "this case may not be skipped"
            pytest.skip(f"needs {count} GPU(s) and plugin {release} or later")


@functools.cache
def installed():
    """Return the listing of this machine's CUDA plugin, or None without the plugin or a GPU."""
    (cuda,) = [info for info in xlaplug.list_plugins() if info.name == "cuda"]
    return cuda if cuda.chips and not cuda.problem else None


def release_in(site):
    folders = site.glob("jax_cuda*_pjrt-*.dist-info")
    return max(Version(metadata.Distribution.at(folder).version) for folder in folders)


def pytest_generate_tests(metafunc):
    marker = metafunc.definition.get_closest_marker
    wheels = marker("wheels").args if marker("wheels") else WHEELS
    cases = [pytest.param(name, marks=pytest.mark.vendor) for name in wheels]
    on_hardware = [pytest.mark.hardware]
    if marker("computed_values"):
        lacks_gpu = not installed() or "SIMULATED_CUDA_LOG" in os.environ
        on_hardware.append(pytest.mark.skipif(lacks_gpu, reason="needs a real NVIDIA GPU"))
        cases = [pytest.param("hardware", marks=on_hardware)]
    elif installed() and "simulated_driver" not in metafunc.fixturenames:
        cases.append(pytest.param("hardware", marks=on_hardware))
    metafunc.parametrize("gpus", cases, indirect=True)


@pytest.fixture(autouse=True)
def gpus(request, machine, use_wheel):
    if request.param == "hardware":
        return Gpus(installed().chips, release_in(Path(installed().library).parents[2]))
    driver = request.getfixturevalue("simulated_driver")
    driver.install(machine, gpus=2)
    # A copy that is not waited for then gives the wrong bytes.
    driver.set(delay_ms=2)
    return Gpus(2, release_in(use_wheel(request.param)), are_simulated=True)


@pytest.fixture
def torchrun(job, network):
    """Run torchrun in a network namespace, because it listens on every address."""
    require(find_spec("torch"), "torch")
    command = (sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2)
    return lambda *script, **variables: job.run(*network.host(0), *command, *script, **variables)

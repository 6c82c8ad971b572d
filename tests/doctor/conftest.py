import os
import shutil

import pytest

from support.environments import Environment, build_library, forwarding_to
from support.loopback import unset_proxies


@pytest.fixture(autouse=True)
def plain_shell(machine):
    for name in ("JAX_PLATFORMS", "LD_LIBRARY_PATH", "CUDA_ROOT", "CUDA_HOME", "CUDA_PATH"):
        os.environ.pop(name, None)
    unset_proxies()
    folders = os.environ["PATH"].split(":")
    os.environ["PATH"] = ":".join(x for x in folders if not shutil.which("ptxas", path=x))


@pytest.fixture
def env(tmp_path):
    """In a folder whose name a careless command would trip over."""
    return Environment(tmp_path / "my [env] it's")


@pytest.fixture(scope="session")
def working_plugin(tmp_path_factory, cpu_library):
    path = tmp_path_factory.mktemp("forwarding") / "libforwarding.so"
    return build_library(path, forwarding_to(cpu_library))

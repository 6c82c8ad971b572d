import os
import shutil
from importlib.metadata import version

import pytest

from doctor.small_index import put_uv_on_path
from doctor.staged_cuda import build_wheels, copy_as_release, install
from support.environments import PLAIN_JAX, Environment, build_library, forwarding_to
from support.loopback import unset_proxies
from support.machine import write


@pytest.fixture(autouse=True)
def plain_shell(machine):
    for name in ("JAX_PLATFORMS", "LD_LIBRARY_PATH", "CUDA_ROOT", "CUDA_HOME", "CUDA_PATH"):
        os.environ.pop(name, None)
    unset_proxies()
    put_uv_on_path()
    folders = os.environ["PATH"].split(":")
    os.environ["PATH"] = ":".join(x for x in folders if not shutil.which("ptxas", path=x))


@pytest.fixture
def env(tmp_path):
    """An empty environment, in a folder whose name must be quoted in a command."""
    return Environment(tmp_path / "my [env] it's")


@pytest.fixture
def quick_jax(tmp_path):
    """Hide the real JAX from children, since it takes seconds to import."""
    module = f"{PLAIN_JAX}\n__version__ = {version('jax')!r}"
    folder = write(tmp_path / "quick/jax/__init__.py", module).parents[1]
    # The doctor imports these if they are installed, and they need the real JAX.
    for library in ("flax", "optax", "chex", "orbax", "orbax/checkpoint"):
        write(folder / library / "__init__.py", "")
    os.environ["PYTHONPATH"] = f"{folder}:{os.environ.get('PYTHONPATH', '')}".rstrip(":")


@pytest.fixture(scope="session")
def working_plugin(tmp_path_factory, cpu_library):
    path = tmp_path_factory.mktemp("forwarding") / "libforwarding.so"
    return build_library(path, forwarding_to(cpu_library))


@pytest.fixture(scope="session")
def nvidia_wheels(tmp_path_factory):
    return build_wheels(tmp_path_factory.mktemp("nvidia"))


@pytest.fixture
def cuda_env(env, nvidia_wheels, working_plugin):
    """A complete installation for CUDA 12, on a machine that has no GPU yet."""
    env.jax("0.10.2")
    install(env, working_plugin, 12)
    shutil.copytree(nvidia_wheels, env.site / "nvidia")
    return env


@pytest.fixture
def use_driver(simulated_driver, machine, tmp_path):
    def use(release):
        folder = tmp_path / "drivers" / release / "files"
        for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
            copy_as_release(simulated_driver.driver / name, folder, release)
        machine.driver(release)
        simulated_driver.set(version=13000 if release >= "580" else 12080)
        os.environ["LD_LIBRARY_PATH"] = str(folder)

    return use


@pytest.fixture
def gpu(cuda_env, machine, use_driver):
    """That installation on a healthy machine. A test that takes it needs the vendor marker."""
    machine.gpus(2)
    use_driver("570.86.15")
    return cuda_env

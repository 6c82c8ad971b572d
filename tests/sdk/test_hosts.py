"""One Python plugin under JAX, torch_xla and a host that is not Python."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import xlaplug
from support.fake import cxx
from support.jobs import require
from support.manual import ROOT
from support.processes import output_of
from support.programs import DOUBLE

COMPUTING = """
class Backend(sdk.Backend):
    supports_donation = True

    def __init__(self, options, store):
        self.device_count = options.get("count", 1)
        self.stand_in = xlaplug.create_client("cpu")

    def compile(self, program):
        executable = self.stand_in.compile(program.text)
        return lambda *arrays: [np.asarray(x) for x in executable(*arrays)]
"""
ELEMENTWISE = """
class Backend(sdk.Backend):
    device_count = 4

    def compile_multi_device(self, program):
        def run(shards):
            return [[x + x for x in shards]]

        # The program leaves its result to the compiler, which splits it as its argument is split.
        executable = type("Doubling", (sdk.Executable,), {"__call__": staticmethod(run)})()
        executable.result_shardings = program.parameter_shardings
        return executable
"""
SCHEMA = 'option_schema = (xlaplug.Option("count", int),)'


def test_jax_trains_and_donates(install):
    install(COMPUTING, SCHEMA)
    script = """
        import jax, jax.numpy as jnp
        step = jax.jit(lambda w: w - jax.grad(lambda w: (w**2).sum())(w) / 4, donate_argnums=0)
        w = jax.device_put(np.full(3, 8, np.float32), jax.devices()[1])
        y = step(step(w))
        print(y.device.platform, y.device.id, y.tolist(), w.is_deleted())
        print(step.lower(y).compile().output_formats.sharding == y.sharding)
        print(len(jax.profiler.device_memory_profile()) > 0)
    """
    output = output_of(script, JAX_PLATFORMS="acme", XLAPLUG_ACME_COUNT=2)
    assert output == "acme 1 [2.0, 2.0, 2.0] True\nTrue\nTrue\n"


def test_jax_runs_sharded_programs(install):
    install(ELEMENTWISE)
    script = """
        import jax
        from jax.sharding import NamedSharding, PartitionSpec as P
        mesh, spec = jax.sharding.Mesh(np.reshape(jax.devices(), (2, 2)), ("a", "b")), P("b", "a")
        x = np.arange(16, dtype=np.float32).reshape(4, 4)
        mapped = jax.shard_map(lambda x: x + x, mesh=mesh, in_specs=spec, out_specs=spec)
        for function in (lambda x: x + x, mapped):
            y = jax.jit(function)(jax.device_put(x, NamedSharding(mesh, spec)))
            print(y.sharding.spec == spec, np.array_equal(y, 2 * x))
    """
    assert output_of(script, JAX_PLATFORMS="acme") == "True True\n" * 2


def test_jax_uses_the_plugins_own_lowering(install):
    hook = """def jax_lowerings(self):
        from jax import lax
        from jax.interpreters import mlir
        return {lax.sin_p: mlir.lower_fun(lambda x, **_: x + 40, multiple_results=False)}"""
    install(COMPUTING, hook)
    script = """
        import jax
        for platform in ("acme", "cpu"):
            print(jax.numpy.sin(jax.device_put(0.0, jax.devices(platform)[0])))
    """
    assert output_of(script, JAX_PLATFORMS="acme,cpu") == "40.0\n0.0\n"


def test_jax_loads_it_by_its_path(install):
    install(COMPUTING, SCHEMA)
    script = f"""
        import jax
        from jax._src import xla_bridge
        path = {xlaplug.get_plugin("acme").library_path()!r}
        xla_bridge.register_plugin("other", library_path=path, options={{"count": "3"}})
        print(jax.device_count(), jax.jit(lambda x: x * 7)(6))
    """
    assert output_of(script, JAX_PLATFORMS="other") == "3 42\n"


@pytest.mark.skipif(not find_spec("torch_xla"), reason="needs torch_xla")
@pytest.mark.torch_xla
@pytest.mark.parametrize("device", ["ACME", "JAXLIB"])
def test_torch_xla_trains(install, device):
    install(COMPUTING, SCHEMA)
    script = """
        import torch, torch_xla
        w = torch.full((3,), 8.0, device="xla", requires_grad=True)
        optimizer = torch.optim.SGD([w], lr=0.25)
        for _ in range(2):
            optimizer.zero_grad()
            (w**2).sum().backward()
            optimizer.step()
            torch_xla.sync()
        print(w.tolist())
    """
    assert output_of(script, PJRT_DEVICE=device, XLAPLUG_ACME_COUNT=2) == "[2.0, 2.0, 2.0]\n"


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    require(sysconfig.get_config_var("Py_ENABLE_SHARED"), "a Python with a shared libpython")
    program = tmp_path_factory.mktemp("host") / "host"
    cxx("-pthread", Path(__file__).with_name("host.cc"), "-ldl", "-o", program)

    def run(library, **variables):
        # No Python is on the path, so the library must find its own.
        env = {**os.environ, "PATH": "/nowhere", **variables}
        command = [program, library, DOUBLE]
        result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=240)
        return result.returncode, result.stdout

    return run


def test_a_host_that_is_not_python(install, host):
    install(COMPUTING)
    assert host(xlaplug.get_plugin("acme").library_path()) == (0, "14\n14\n")


def test_that_host_can_load_the_jaxlib_plugin(host, tmp_path):
    library = Path(xlaplug.get_plugin("jaxlib").library_path())
    # An editable install keeps the library outside the environment.
    chosen = {} if library.is_relative_to(sys.prefix) else {"XLAPLUG_PYTHON": sys.executable}
    assert host(library, **chosen) == (0, "14\n14\n")


def test_that_host_gets_the_traceback(install, host):
    install("class Backend(sdk.Backend):\n    def compile(self, program):\n        return 1 / 0")
    status, output = host(xlaplug.get_plugin("acme").library_path())
    assert (status, "ZeroDivisionError" in output, "return 1 / 0" in output) == (1, True, True)


def test_that_host_is_told_what_is_missing(install, host, tmp_path):
    install(COMPUTING)
    library = xlaplug.get_plugin("acme").library_path()
    assert "Set XLAPLUG_PYTHON" in host(library, XLAPLUG_PYTHON="/absent/python")[1]
    moved = shutil.copy(library, tmp_path)
    assert "not the library of any plugin" in host(moved, XLAPLUG_PYTHON=sys.executable)[1]


@pytest.mark.slow
@pytest.mark.iree
def test_iree_runs_jit_and_grad():
    require(find_spec("iree"), "iree-base-compiler and iree-base-runtime")
    command = [sys.executable, ROOT / "docs/examples/iree_plugin.py"]
    platform, value, gradient = subprocess.check_output(command, text=True).split(maxsplit=2)
    slope = 1 - np.tanh(np.eye(2)) ** 2
    assert (platform, float(value)) == ("iree", pytest.approx(2 * np.tanh(1), rel=1e-5))
    np.testing.assert_allclose(json.loads(gradient), 2 * slope, rtol=1e-5)

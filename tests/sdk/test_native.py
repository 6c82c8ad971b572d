"""The optional abilities of a C++ backend."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import xlaplug
from support.fake import cxx
from support.processes import output_of
from support.programs import DOUBLE

# The backend must first be compiled with the whole SDK.
pytestmark = pytest.mark.slow

X = np.arange(8, dtype=np.float32)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    built = tmp_path_factory.mktemp("described") / "libpjrt_described.so"
    source = Path(__file__).with_name("described.cc")
    cxx("-shared", "-fvisibility=hidden", "-pthread", source, "-o", built)
    return built


def test_donation_statistics_and_saving(library, tmp_path):
    client = xlaplug.create_client(library)
    client.compile(DOUBLE, donate=[0]).save(tmp_path / "saved")
    executable, x = client.load(tmp_path / "saved"), client.put(X)
    (y,) = executable(x)
    assert client.devices[0].memory_stats() == {"bytes_in_use": X.nbytes}
    assert (x.is_deleted(), executable.memory_use().code) == (True, 123)
    assert np.array_equal(y, 2 * X)


def test_jax_runs_sharded_programs_and_profiles_them(library):
    script = """
        import jax
        mesh = jax.sharding.Mesh(np.array(jax.devices()), ("x",))
        rows = jax.NamedSharding(mesh, jax.P("x"))
        mapped = jax.shard_map(lambda x: x + x, mesh=mesh, in_specs=rows.spec, out_specs=rows.spec)
        for function in (lambda x: x + x, mapped):
            x = jax.device_put(np.arange(8, dtype=np.float32), rows)
            compiled = jax.jit(function, donate_argnums=0).lower(x).compile()
            y = compiled(x)
            print(compiled.output_formats.sharding == rows, x.is_deleted(), np.asarray(y)[7])
        print(len(jax.profiler.device_memory_profile()) > 0)
    """
    output = output_of(script, JAX_PLATFORMS="library", PJRT_LIBRARY_PATH=library)
    assert output == "True True 14.0\n" * 2 + "True\n"


@pytest.mark.skipif(not find_spec("torch_xla"), reason="needs torch_xla")
@pytest.mark.torch_xla
def test_torch_xla_runs_a_program(library, site):
    source = "import xlaplug\nclass Plugin(xlaplug.DevicePlugin):\n    library_path = lambda _: "
    site.plugin_package("acme", source + repr(str(library)))
    script = "import torch, torch_xla; x = torch.arange(8.0).to('xla'); print((x * x).cpu()[7])"
    # The backend doubles, whatever the program says.
    assert output_of(script, PJRT_DEVICE="ACME") == "tensor(14.)\n"

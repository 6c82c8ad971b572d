"""A normal run prints none of XLA's log lines, and the user can still ask for them."""

import itertools
import re

import numpy as np
import pytest

import xlaplug
from support import acme
from support.processes import run_python
from support.programs import DOUBLE
from xlaplug import spmd
from xlaplug.spmd import _grid

WORK = f"""
    from xlaplug import spmd
    exe, ones = client.compile({DOUBLE!r}), np.ones(8, np.float32)
    client.load(exe.serialize())(client.put(ones))[0].block_until_ready()
    mesh = spmd.Mesh(client, x=2)
    x = mesh.put(mesh.put(np.ones((4, 4), np.float32)), "x")
    results = [x, spmd.all_reduce(x, "x"), *mesh.compile({DOUBLE!r})(ones)]
    print([result.block_until_ready().shape for result in results])
"""
SHAPES = "[(4, 4), (2, 4), (8,)]\n"


@pytest.mark.parametrize("plugin", ["cpu", "jaxlib"])
def test_a_run_on_the_cpu(plugin):
    result = run_python(f"client = xlaplug.create_client({plugin!r})", WORK, CPU_NUM_DEVICES=2)
    assert (result.stdout, result.stderr) == (SHAPES, "")


@pytest.mark.vendor
def test_a_run_on_the_newest_cuda_plugin(use_wheel, simulated_driver, machine):
    use_wheel("cuda13")
    simulated_driver.install(machine, gpus=2)
    result = run_python("client = xlaplug.create_client('cuda')", WORK)
    assert (result.stdout, result.stderr) == (SHAPES, "")


def test_jax_on_an_older_xla(site):
    acme.install(site)
    code = "import jax; print(jax.jit(lambda x: (x @ x).sum())(np.ones((64, 64))))"
    result = run_python(code, JAX_PLATFORMS="acme")
    assert (result.stdout, result.stderr) == ("262144.0\n", "")


def test_jax_is_quiet_after_xlaplug_has_imported_jaxlib():
    code = f"""
        xlaplug.create_client("cpu").compile({DOUBLE!r}, donate=0)
        print("jaxlib._jax" in sys.modules, "jax" in sys.modules)
        import jax
        jax.devices("cpu")
    """
    result = run_python(code)
    assert (result.stdout, result.stderr) == ("True False\n", "")


def test_a_newer_xla_keeps_the_fusions_that_the_older_one_would_log():
    code = """
        import jax
        x = np.random.default_rng(0).random((8, 32, 32, 32), np.float32)
        convolve = jax.jit(lambda x: jax.lax.conv(x, x[:, :, :3, :3], (1, 1), "SAME"))
        ours, own = (jax.device_put(x, jax.devices(name)[0]) for name in ("jaxlib", "cpu"))
        print(np.array_equal(convolve(ours), convolve(own)))
    """
    assert run_python(code, JAX_PLATFORMS="jaxlib,cpu").stdout == "True\n"


@pytest.mark.parametrize(
    "chosen", [{}, {"TF_CPP_MIN_LOG_LEVEL": "0"}, {"TF_CPP_VMODULE": "absent=1"}], ids=str
)
def test_the_users_choice_is_kept(chosen):
    code = """
        xlaplug.create_client("cpu", {"cpu_device_count": 2})
        print({name: value for name, value in os.environ.items() if name.startswith("TF_")})
    """
    result = run_python(code, **chosen)
    assert result.stdout == f"{chosen}\n"
    assert ("cpu_device_count set" in result.stderr) == bool(chosen)


def test_a_warning_about_the_users_program_is_shown():
    text = DOUBLE.replace(">)", '> {mhlo.sharding = "{devices=[2]0,1}"})', 1)
    result = run_python(f"xlaplug.create_client('cpu').compile({text!r}, partitions=2)")
    assert "GSPMD sharding propagation is going to be deprecated" in result.stderr


SPECS = [
    ("a", "b"),
    (None, "c", ("b", "a")),
    (("a", "b", "c"),),
    ("c", "a", "b"),
    (None, None, "a"),
]


def test_resharding_never_gathers_the_whole_array(capfd):
    """XLA logs a warning when it has to."""
    client = xlaplug.create_client("cpu", {"cpu_device_count": 12})
    mesh, array = spmd.Mesh(client, a=2, b=3, c=2), np.arange(12**3).reshape(12, 12, 12)
    for before, after in itertools.permutations(SPECS, 2):
        moved = mesh.put(mesh.put(array, before), after)
        for rank, shard in moved.shards.items():
            assert np.array_equal(shard, array[moved.indices[rank]]), (before, after)
        assert "s64[12,12,12]" not in mesh.programs[-1].optimized_program()
    assert not re.search(r"(?m)^[WE]\d{4} ", capfd.readouterr().err)


def test_an_older_plugin_reshards_with_gspmd(cpu, monkeypatch, capfd):
    monkeypatch.setattr(_grid, "_SHARDY_API", (1, 0))
    mesh, array = spmd.Mesh(cpu, a=2, b=2), np.arange(16).reshape(4, 4)
    assert mesh.put(mesh.put(array, ("a", "b")), ("b", "a")).tolist() == array.tolist()
    assert "GSPMD" in capfd.readouterr().err

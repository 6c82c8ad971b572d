"""jaxlib's own CPU client, as a plugin."""

import ctypes

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxlib import xla_client

import xlaplug
from support.command_line import call_cli
from support.processes import document_of, output_of, run_cli, run_python
from support.programs import DOUBLE, custom_call, program
from xlaplug import errors, spmd

MATRIX = np.float32([[4, 2, 1], [2, 5, 3], [1, 3, 6]])


@pytest.fixture(scope="module")
def client():
    return xlaplug.create_client("jaxlib")


@pytest.mark.parametrize(
    "function", [jnp.linalg.cholesky, jnp.linalg.inv, jnp.linalg.eigvalsh, jnp.linalg.svdvals]
)
def test_linear_algebra_that_the_default_plugin_lacks(client, cpu, function):
    lowered = jax.jit(function).lower(MATRIX).as_text()
    assert np.array_equal(client.compile(lowered)(MATRIX)[0], function(MATRIX))
    with pytest.raises(xlaplug.Error) as caught:
        cpu.compile(lowered)(MATRIX)
    assert "jaxlib plugin" in caught.value.hint


def test_the_default_plugin_names_it_for_each_handler_of_jaxlib(cpu):
    # JAX registers some of them only when its backend starts.
    jax.devices()
    names = {x for x in xla_client.custom_call_targets("cpu") if "callback" not in x}
    for name in {x[:7]: x for x in names - {"add_one"}}.values():
        with pytest.raises(xlaplug.Error, match=r"code in jaxlib.*--plugin jaxlib"):
            cpu.compile(custom_call(name))


def test_a_handler_that_is_registered_with_jax(client, handlers):
    jax.ffi.register_ffi_target("add_one", jax.ffi.pycapsule(ctypes.CDLL(handlers).AddOne))
    x = np.arange(8, dtype=np.float32)
    assert np.array_equal(client.compile(custom_call("add_one"))(x)[0], x + 1)


def test_linear_algebra_in_a_process_that_never_used_jax(tmp_path):
    (tmp_path / "inverse.mlir").write_text(jax.jit(jnp.linalg.inv).lower(MATRIX).as_text())
    np.save(tmp_path / "x.npy", MATRIX)
    files = (tmp_path / "inverse.mlir", tmp_path / "x.npy", "--output", tmp_path / "out")
    result = run_cli("run", *files, "--plugin", "jaxlib")
    assert result.returncode == 0, result.stderr
    np.testing.assert_allclose(
        np.load(tmp_path / "out/output_0.npy") @ MATRIX, np.eye(3), atol=1e-6
    )


def test_64_bit_values_are_kept(client):
    x = np.arange(8) + 2**60
    assert np.array_equal(client.compile(DOUBLE.replace("f32", "i64"))(x)[0], 2 * x)


def test_a_mesh_sums_across_devices(client):
    mesh, x = spmd.Mesh(client, data=4), np.arange(8, dtype=np.float32)
    rows = jax.NamedSharding(jax.sharding.AbstractMesh((4,), ("data",)), jax.P("data"))
    lowered = jax.jit(jnp.sum, in_shardings=rows).trace(x).lower(lowering_platforms=("cpu",))
    assert np.asarray(mesh.compile(lowered.as_text())(x)[0]) == 28


def test_a_long_call_returns_before_its_result(client):
    def count(limit):
        start = jnp.zeros(4096)
        return jax.lax.while_loop(lambda x: x[0] < limit, lambda x: jnp.sin(x) * 0 + x + 1, start)

    (y,) = client.compile(jax.jit(count).lower(1.0).as_text())(50_000)
    assert not y.is_ready()
    assert np.asarray(y)[0] == 50_000


def test_a_python_callback_is_refused(client):
    def call_back(x):
        return jax.pure_callback(np.sin, jax.typeof(x), x)

    with pytest.raises(errors.UnimplementedError, match="callback"):
        client.compile(jax.jit(call_back).lower(MATRIX).as_text())


def test_an_operation_of_an_unknown_dialect_is_refused(client):
    with pytest.raises(errors.InvalidArgumentError, match=r"does not know: acme\.twice\."):
        client.compile(program("f32", '%0 = "acme.twice"(%x) : (TYPE) -> TYPE'))


def test_a_name_alone_is_not_a_callback(client):
    named = f"module @xla_python_cpu_callback {{ {DOUBLE} }}"
    assert np.asarray(client.compile(named)([1.0] * 8)[0])[0] == 2


def test_under_jax():
    script = """
        import jax, jax.numpy as jnp
        from jax.sharding import NamedSharding, PartitionSpec as P
        mesh = jax.sharding.Mesh(np.array(jax.devices()), ("x",))
        x = jax.device_put(np.eye(4, dtype=np.float32) * 4, NamedSharding(mesh, P("x")))
        specs = {"mesh": mesh, "in_specs": P("x"), "out_specs": P()}
        total = jax.shard_map(lambda x: jax.lax.psum(x, "x"), **specs)
        print("jaxlib" in x.devices().pop().client.platform_version, total(x).tolist())
        print(jnp.linalg.cholesky(x).trace(), (x + 1).sharding.spec == P("x"))
    """
    assert output_of(script, JAX_PLATFORMS="jaxlib") == "True [[4.0, 4.0, 4.0, 4.0]]\n8.0 True\n"


def test_it_is_not_the_default_even_when_nothing_else_works():
    script = """
        class Absent(xlaplug.DevicePlugin):
            library_path = lambda self: "/absent.so"
            physical_chip_count = lambda self: 0
        xlaplug.register_plugin("cpu", Absent())
        xlaplug.create_client()
    """
    assert "NotFoundError" in run_python(script).stderr


def test_listing_it_imports_nothing_and_writes_nothing(tmp_path):
    script = """
        print("jaxlib" in [x.name for x in xlaplug.list_plugins()])
        print(sorted({"jax", "jaxlib", "numpy"} & sys.modules.keys()))
    """
    output = output_of("import sys, xlaplug", script, bare=True, XDG_CACHE_HOME=tmp_path)
    assert (output, list(tmp_path.iterdir())) == ("True\n[]\n", [])


@pytest.mark.slow
def test_the_doctor_starts_it_only_if_asked():
    def started(*names):
        report = document_of(call_cli("doctor", *names, "--json"))
        return "jaxlib ran a program" in str(report["findings"])

    assert (started(), started("jaxlib")) == (False, True)

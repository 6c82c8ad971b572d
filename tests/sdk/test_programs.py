"""What `Backend.compile` is given, and what it can say about its executable."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import xlaplug
from support.programs import DOUBLE, program
from support.python_backends import Computing, client_of, running
from xlaplug import errors, sdk

X = np.arange(8, dtype=np.float32)
HLO = "HloModule twice\nENTRY main { x = f32[8] parameter(0)  ROOT y = f32[8] add(x, x) }"


def dialects(given):
    names = set()

    def note(operation):
        names.add(operation.name.partition(".")[0])
        return jax.interpreters.mlir.ir.WalkResult.ADVANCE

    given.module.operation.walk(note)
    return names - {"builtin", "func"}


@pytest.mark.parametrize("source", [DOUBLE, HLO], ids=["StableHLO", "HLO"])
def test_a_program_arrives_as_stablehlo(programs, cpu, source):
    (y,) = client_of(Computing).compile(source)(X)
    (given,) = programs
    assert np.array_equal(y, 2 * X)
    assert "stablehlo.add" in given.text
    assert dialects(given) == {"stablehlo"}
    assert np.array_equal(cpu.compile(given.bytecode)(X)[0], 2 * X)
    assert [(x.dtype, x.shape) for x in given.parameter_types + given.result_types] == [
        (np.float32, (8,))
    ] * 2


def test_the_options_arrive_too(programs):
    client = client_of(type("Two", (Computing,), {"device_count": 2}))
    flags = {"lanes": 3, "mode": "fast", "tune": True}
    client.compile(DOUBLE, device=client.devices[1], flags=flags)
    (given,) = programs
    assert (given.replicas, given.partitions, given.devices, given.flags) == (1, 1, (1,), flags)
    assert b"lanes" in given.compile_options


def test_a_large_constant_is_in_the_text_in_full(programs):
    table = np.random.default_rng(0).normal(size=5000).astype(np.float32)
    constant = f'%c = stablehlo.constant dense<"0x{table.tobytes().hex()}"> : TYPE'
    source = program("5000xf32", f"{constant}\n%0 = stablehlo.multiply %x, %c : TYPE")
    assert np.array_equal(client_of(Computing).compile(source)(table)[0], table * table)


def test_other_dialects_are_expanded(programs):
    lowered = jax.jit(lambda x: (jax.lax.top_k(x, 2)[0], jnp.arcsinh(x))).lower(X).as_text()
    assert "chlo." in lowered
    top, asinh = client_of(Computing).compile(lowered)(X)
    assert (dialects(programs[0]), "custom_call" in programs[0].text) == ({"stablehlo"}, False)
    assert np.asarray(top).tolist() == [7, 6]
    np.testing.assert_allclose(asinh, np.arcsinh(X), rtol=1e-6)


@pytest.mark.parametrize("name", ["erf", "asin", "acos", "asinh", "atanh", "sinh", "cosh"])
def test_so_are_the_operations_that_only_hlo_has(programs, name):
    (y,) = client_of(Computing).compile(HLO.replace("add(x, x)", f"{name}(x)"))(X / 8)
    assert "custom_call" not in programs[0].text
    np.testing.assert_allclose(y, getattr(jax.lax, name)(X / 8), rtol=1e-5)


def test_a_program_for_one_device_has_no_shardings(programs):
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("x",))
    rows = NamedSharding(mesh, P("x"))

    def step(x):
        x = jax.lax.with_sharding_constraint(x + 1, rows)
        return jax.shard_map(lambda x: x * 3, mesh=mesh, in_specs=P("x"), out_specs=P("x"))(x)

    lowered = jax.jit(step, in_shardings=rows, out_shardings=rows).lower(X).as_text()
    assert "sdy." in lowered
    assert np.array_equal(client_of(Computing).compile(lowered)(X)[0], (X + 1) * 3)
    assert "sdy" not in programs[0].text
    assert "sharding" not in programs[0].text


@pytest.mark.parametrize(
    ("dtype", "text", "value"),
    [("f32", "3.0", np.float32(3)), ("complex<f32>", "(1.0, 2.0)", np.complex64(1 + 2j))],
)
def test_a_constant_of_shardy_becomes_a_plain_one(programs, dtype, text, value):
    source = program(dtype, f"%0 = sdy.constant dense<{text}> : TYPE")
    assert np.asarray(client_of(Computing).compile(source)(value * 2)[0]) == value
    assert dialects(programs[0]) == {"stablehlo"}


def test_a_program_is_converted_to_the_stated_version(programs):
    tangent = program("8xf32", "%0 = stablehlo.tan %x : TYPE")
    # StableHLO has had this operation since 1.4.
    client = client_of(type("Old", (Computing,), {"stablehlo_version": "1.2.0"}))
    assert client.attributes["stablehlo_current_version"] == [1, 2, 0]
    np.testing.assert_allclose(client.compile(tangent)(X)[0], np.tan(X), rtol=1e-5)
    assert "stablehlo.tan" not in programs[0].text
    assert b"StableHLO_v1.2.0" in programs[0].bytecode


@pytest.mark.parametrize("version", ["1.9", "new", 1.9, "0.0.1"])
def test_a_version_that_cannot_be_written(version):
    with pytest.raises(errors.InvalidArgumentError, match=r"Running\.stablehlo_version is"):
        running(abs, stablehlo_version=version)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (program("8xf32", "%0 = stablehlo.nothing %x : TYPE"), r"stablehlo\.nothing"),
        (DOUBLE.replace("@main", "@other"), "@main"),
    ],
)
def test_a_malformed_program_never_reaches_the_backend(programs, source, message):
    with pytest.raises(errors.InvalidArgumentError, match=message):
        client_of(Computing).compile(source)
    assert programs == []


class Scaling(sdk.Executable):
    code_bytes, temporary_bytes, costs = 100, 2**33, {"flops": 8}

    def __init__(self, factor):
        self.factor = factor

    def __call__(self, x):
        return x * self.factor

    def serialize(self):
        return bytes([self.factor])


class Saving(sdk.Backend):
    platform_name, platform_version = "saving", "1"

    def compile(self, program):
        return Scaling(3)

    def deserialize(self, program, data):
        assert program.result_types[0].shape == (8,)
        return Scaling(-data[0])


def test_an_executable_describes_itself():
    executable = client_of(Saving).compile(DOUBLE)
    assert executable.cost_analysis()["flops"] == 8
    use = executable.memory_use()
    assert (use.code, use.temporaries, use.arguments, use.results) == (100, 2**33, 32, 32)


def test_a_saved_executable_goes_to_deserialize(tmp_path):
    client = client_of(Saving)
    client.compile(DOUBLE).save(tmp_path / "saved")
    assert np.array_equal(client.load(tmp_path / "saved")(X)[0], -3 * X)


def test_another_version_of_the_backend_refuses_it(tmp_path, monkeypatch):
    client_of(Saving).compile(DOUBLE).save(tmp_path / "saved")
    monkeypatch.setattr(Saving, "platform_version", "2")
    with pytest.raises(xlaplug.Error, match="ompile"):
        client_of(Saving).load(tmp_path / "saved")


def test_saving_needs_a_version(tmp_path):
    client = running(Scaling(3), deserialize=Saving.deserialize)
    with pytest.raises(errors.UnimplementedError, match="Set platform_version"):
        client.compile(DOUBLE).save(tmp_path / "saved")


@pytest.mark.parametrize(
    ("function", "message"), [(abs, "cannot serialize"), (Scaling(3), r"Define deserialize\(\)")]
)
def test_saving_needs_both_hooks(tmp_path, function, message):
    with pytest.raises(errors.UnimplementedError, match=message):
        running(function).compile(DOUBLE).save(tmp_path / "saved")

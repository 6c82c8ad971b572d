"""Where a model's arrays and executables are kept, and for how long."""

import dataclasses
import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from sys import getrefcount

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import xlaplug
from support.exports import PARAMS, affine, exported, floats, symbolic
from support.jobs import require
from support.manual import ROOT
from support.processes import run_python
from xlaplug import errors, spmd
from xlaplug._base import jaxlib_adapter as jaxlib


@pytest.fixture(scope="module")
def product():
    return exported(lambda w, x: w * x, floats(2), symbolic("b, 2"))


@pytest.fixture
def puts(cpu, monkeypatch):
    """The shape of each array that `put` transfers."""
    shapes, put = [], cpu.put
    monkeypatch.setattr(
        cpu, "put", lambda x, *rest, **named: shapes.append(x.shape) or put(x, *rest, **named)
    )
    return shapes


def values(buffer):
    return np.asarray(buffer).tolist()


def test_the_shape_unused_for_longest_is_dropped(cpu, product):
    model, counts = cpu.load_model(product, max_shapes=2), []
    for batch in (1, 2, 1, 3, 1, 2):
        assert values(model([1, 2], floats(batch, 2))) == values(floats(batch, 2) * [1, 2])
        counts.append(model.compile_count)
    assert counts == [1, 2, 2, 3, 3, 4]


def test_threads_compile_each_shape_once(cpu, product):
    model = cpu.load_model(product)

    def call(number):
        x = floats(number % 3 + 1, 2)
        return values(model(jnp.full(2, number, "f"), x)) == values(x * number)

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(call, range(300)))
    assert model.compile_count == 3


def test_a_warm_call_does_not_wait_for_a_compile(cpu, product, monkeypatch):
    model, compile_program = cpu.load_model(product).bind([1, 2]), cpu.compile
    model([[1, 1]])
    started, finish = threading.Event(), threading.Event()

    def slow(*args, **kwargs):
        started.set()
        assert finish.wait(60)
        return compile_program(*args, **kwargs)

    monkeypatch.setattr(cpu, "compile", slow)
    with ThreadPoolExecutor(1) as pool:
        cold = pool.submit(model, floats(2, 2))
        assert started.wait(60)
        assert values(model([[3, 3]])) == [[3, 6]]
        finish.set()
        assert cold.result().shape == (2, 2)


def test_a_changed_array_is_seen_unless_it_was_bound(cpu, product, puts):
    model, weights, x = cpu.load_model(product), xlaplug.empty(2), floats(1, 2)
    weights[:] = 1
    bound = model.bind(weights)
    assert values(model(weights, x)) == [[1, 2]]
    weights[:] = 5
    assert values(model(weights, x)) == [[5, 10]]
    assert values(bound(x)) == values(bound(x=x)) == [[1, 2]]
    assert (puts, bound.compile_count) == ([(2,)], 1)


def test_any_arguments_can_be_bound(cpu):
    model, x = cpu.load_model(exported(affine, PARAMS, symbolic("b, 3"), scale=1.0)), floats(2, 3)
    expected = values(affine(PARAMS, x, scale=3)["y"])
    assert values(model.bind(scale=3)(PARAMS, x)["y"]) == expected
    assert values(model.bind(x=x).bind(PARAMS)(scale=3)["y"]) == expected
    assert values(model.bind(PARAMS, x, scale=3)()["y"]) == expected
    assert [array.name for array in model.bind(PARAMS, scale=3).inputs] == ["x"]
    with pytest.raises(errors.InvalidArgumentError, match=r"params\.dense is missing"):
        model.bind({})
    with pytest.raises(errors.InvalidArgumentError, match=r"input x is float32\[3\]"):
        model.bind(x=cpu.put(floats(3)))
    with pytest.raises(errors.InvalidArgumentError, match=r"scale is extra.*model\(params, x\)"):
        model.bind(scale=3)(PARAMS, x, scale=3)


def test_a_jax_array_is_transferred_once(cpu, product, puts):
    model, weights = cpu.load_model(product), jnp.array([2.0, 3.0])
    for batch in (1, 2, 1):
        assert values(model(weights, floats(batch, 2)))[0] == [2, 6]
    assert puts == [(2,)]


def test_a_jax_array_over_memory_that_changes_gives_the_answer_of_jax(cpu, product):
    model, memory, x = cpu.load_model(product), xlaplug.empty(2), floats(1, 2)
    weights = jax.dlpack.from_dlpack(memory, copy=False)
    for number in (1, 5):
        memory[:] = number
        assert values(model(weights, x)) == values(product.call(weights, x))
        assert values(model(weights, x)) == [[number, 2 * number]]


def test_jax_does_not_reuse_memory_that_a_model_reads(cpu, product):
    model, weights, x = cpu.load_model(product), jnp.ones(2) + 1, floats(1, 2)
    model(weights, x)
    new = jax.jit(lambda w: w + 1, donate_argnums=0)(weights).block_until_ready()
    weights.delete()
    assert values(model(weights, x)) == [[2, 4]]
    assert values(model(new, x)) == [[3, 6]]
    with pytest.raises(errors.InvalidArgumentError, match=r"input w: .*deleted"):
        model(weights, x)


def test_a_call_keeps_no_reference(cpu):
    model = cpu.load_model(exported(lambda tree: {"y": [tree["x"][0], None]}, {"x": (1.0,)}))
    leaf = cpu.put(np.float32(1))
    fits, differs = {"x": (leaf,)}, {"x": (leaf, leaf)}

    def counts():
        result = model(fits)
        with pytest.raises(errors.InvalidArgumentError):
            model(differs)
        gc.collect(1)
        parts = (leaf, fits, fits["x"], differs["x"], result, result["y"], result["y"][0])
        return [getrefcount(part) for part in parts]

    first = counts()
    assert counts() == first
    # Each part of the result has its owner, the tuple, the loop's variable and the argument.
    assert first[-3:] == [4, 4, 4]


def test_a_new_jax_array_is_not_taken_for_a_dead_one(cpu, product):
    model, identities = cpu.load_model(product), set()
    for number in range(50):
        weights = jax.device_put(np.full(2, number, np.float32))
        identities.add(id(weights))
        assert values(model(weights, floats(1, 2))) == [[number, 2 * number]]
        del weights
    assert len(identities) < 50


def test_copies_go_with_their_array_or_model(cpu, product, monkeypatch):
    made, put = [], cpu.put
    monkeypatch.setattr(
        cpu, "put", lambda *args, **named: made.append(put(*args, **named)) or made[-1]
    )
    model, first, second = cpu.load_model(product), jnp.ones(2), jnp.zeros(2)

    def are_held():
        return [getrefcount(made[index]) > 2 for index in range(len(made))]

    gc.disable()
    try:
        model(first, floats(1, 2))
        model(second, floats(1, 2))
        assert are_held() == [False, True]
        del second
        assert are_held() == [False, False]
        model(first, floats(1, 2))
        del model
        assert are_held() == [False, False, False]
    finally:
        gc.enable()


@pytest.mark.parametrize("shape", ["b", "2"])
def test_donation(cpu, shape):
    step = jax.jit(lambda unused, state, x: state + x, donate_argnames="state")
    model = cpu.load_model(jax.export.export(step)(0, symbolic(shape), 1.0))
    first = cpu.put(floats(2))
    assert values(model(0, model(0, first, 1), 1)) == [3, 4]
    with pytest.raises(errors.FailedPreconditionError, match="input state was deleted, or donated"):
        model(0, first, 1)
    for on_host in (floats(2), jnp.asarray(floats(2))):
        assert values(model(0, on_host, 1)) == values(model(0, on_host, 1)) == [2, 3]
    with pytest.raises(errors.InvalidArgumentError, match="input state is donated"):
        model.bind(0, floats(2))


def test_the_options_of_compile(cpu, product, tmp_path):
    model = cpu.load_model(product, device=cpu.devices[2], cache=tmp_path).bind([1, 2])
    assert model([[1, 1]]).device == cpu.devices[2]
    assert list(tmp_path.iterdir())
    with pytest.raises(errors.InvalidArgumentError, match="Argument 0 is w, 1 is x"):
        model(cpu.put(floats(1, 2)))
    with pytest.raises(errors.Error, match="xla_no_such_flag"):
        cpu.load_model(product, flags={"xla_no_such_flag": True})([1, 2], [[1, 1]])
    with pytest.raises(errors.InvalidArgumentError, match="max_shapes"):
        cpu.load_model(product, max_shapes=0)


def sharded(shape, axis_type=AxisType.Auto, sizes=(2, 2)):
    mesh = AbstractMesh(sizes, ("data", "model"), axis_types=(axis_type,) * 2)
    columns, rows = NamedSharding(mesh, P(None, "model")), NamedSharding(mesh, P("data"))
    both = NamedSharding(mesh, P("data", "model"))
    function = jax.jit(lambda w, x: {"y": x @ w}, out_shardings=both)
    return jax.export.export(function, platforms=["tpu", "cpu"] if "b" in shape else ["cpu"])(
        jax.ShapeDtypeStruct((4, 4), "f", sharding=columns),
        jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape), "f", sharding=rows),
    )


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize(("shape", "batches"), [("2*b, 4", (2, 6)), ("6, 4", (6,))])
def test_a_sharded_model_runs_on_its_mesh(cpu, shape, batches, axis_type):
    model, w = cpu.load_model(sharded(shape, axis_type).serialize()), floats(4, 4)
    assert model.mesh == spmd.Mesh(cpu, data=2, model=2)
    bound = model.bind(w)
    for x in (floats(batch, 4) for batch in batches):
        for y in (bound(x)["y"], model(cpu.put(w), model.mesh.put(x, ("data",)))["y"]):
            assert (y.spec, values(y)) == (("data", "model"), values(x @ w))
    # The weights were placed as the program takes them, so nothing was resharded.
    assert model.mesh.programs == []
    assert values(bound(y)["y"]) == values(x @ w @ w)
    with pytest.raises(errors.InvalidArgumentError, match=r"input w is float32\[4,2\]"):
        model(floats(4, 2), x)


def test_shardings_in_their_older_form(cpu):
    artifact = sharded("2*b, 4")
    code = jaxlib.to_bytecode(jaxlib.parse_mlir(artifact.mlir_module_serialized))
    older = jaxlib.serialize_stablehlo(code, jaxlib.stablehlo_version())
    assert b"xla.sdy.meshes" in older
    model = cpu.load_model(dataclasses.replace(artifact, mlir_module_serialized=older))
    assert [array.name for array in model.inputs] == ["w", "x"]
    y = model.bind(floats(4, 4))(floats(2, 4))["y"]
    assert (y.spec, values(y)) == (("data", "model"), values(floats(2, 4) @ floats(4, 4)))


def test_collectives_on_the_given_devices(cpu):
    mesh = AbstractMesh((2,), ("i",))
    total = jax.shard_map(lambda x: jax.lax.psum(x, "i"), mesh=mesh, in_specs=P("i"), out_specs=P())
    x = jax.ShapeDtypeStruct((4,), "f", sharding=NamedSharding(mesh, P("i")))
    model = cpu.load_model(
        jax.export.export(jax.jit(total), platforms=["cpu"])(x), devices=cpu.devices[2:]
    )
    assert model.mesh.devices == cpu.devices[2:]
    assert values(model(floats(4))) == [4, 6]


def test_the_devices_must_fit(cpu, product):
    with pytest.raises(errors.InvalidArgumentError, match=r"for 8 devices.*cpu_device_count=8"):
        cpu.load_model(sharded("4, 4", sizes=(4, 2)))
    with pytest.raises(errors.InvalidArgumentError, match=r"for 4 device\(s\), but was given 1"):
        cpu.load_model(sharded("4, 4"), device=cpu.devices[0])
    with pytest.raises(errors.InvalidArgumentError, match=r"for 1 device\(s\), but was given 4"):
        cpu.load_model(product, devices=cpu.devices)


@pytest.mark.slow
@pytest.mark.pretrained
def test_the_flax_example():
    require(find_spec("flax") and find_spec("transformers"), "flax and transformers")
    result = run_python((ROOT / "docs/examples/serve_flax.py").read_text(), bare=True)
    assert result.stdout.splitlines() == [
        "A batch of 1 continues with [' America']",
        "A batch of 3 continues with [' America', ' five', ' much']",
    ], result.stderr

import asyncio
import re
from functools import partial

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from support.gate import WIDTH, Gate
from support.programs import generic_form
from xlaplug import errors
from xlaplug._programs import jaxlib_mlir
from xlaplug.spmd import Mesh, ShardedArray, _annotations

RANDOM = np.random.default_rng(0)
X, W = RANDOM.normal(size=(2, 8, 8)).astype(np.float32)
ABSTRACT = AbstractMesh((2, 4), ("data", "model"), (jax.sharding.AxisType.Auto,) * 2)


def placed(*spec, on=ABSTRACT):
    return NamedSharding(on, PartitionSpec(*spec))


def described(*shardings):
    return [jax.ShapeDtypeStruct((8, 8), np.float32, sharding=x) for x in shardings]


def lowered(function, *inputs, **outputs):
    traced = jax.jit(function, **outputs).trace(*described(*inputs))
    return traced.lower(lowering_platforms=("cpu",)).as_text()


def layer(x, w):
    return jax.numpy.tanh(x @ w)


def check(result, expected):
    np.testing.assert_allclose(result, expected, atol=1e-5)


@pytest.fixture(scope="module")
def text():
    return lowered(layer, placed("data"), placed(None, "model"), out_shardings=placed("data"))


@pytest.fixture(scope="module")
def exe(mesh, text):
    return mesh.compile(text)


def test_outputs_feed_the_next_call_without_the_host(mesh, exe, monkeypatch):
    assert exe.parameter_specs == (("data", None), (None, "model"))
    (y,) = exe(X, W)
    assert (y.shape, y.spec, y.shards[0].shape) == ((8, 8), ("data", None), (4, 8))
    w = mesh.put(W, (None, "model"))
    with monkeypatch.context() as patch:
        patch.setattr(ShardedArray, "__array__", lambda *_, **__: pytest.fail("it was gathered"))
        (z,) = exe(y, w)
        (resharded,) = exe(w, y)
    check(z, np.tanh(np.tanh(X @ W) @ W))
    check(resharded, np.tanh(W @ np.tanh(X @ W)))


def test_arrays_without_annotations_are_replicated(mesh):
    exe = mesh.compile(lowered(layer, placed("data", "model"), None))
    (y,) = exe(X, W)
    assert (exe.parameter_specs[1], y.spec) == ((None, None), (None, None))
    for shard in y.shards.values():
        check(shard, np.tanh(X @ W))
    check(mesh.compile(lowered(layer, None, None))(X, W)[0], np.tanh(X @ W))


def test_an_empty_result(mesh):
    text = lowered(lambda x: x[:, :0], placed("data"), out_shardings=placed("data"))
    assert np.asarray(mesh.compile(text)(X)[0]).shape == (8, 0)


@partial(jax.shard_map, mesh=ABSTRACT, in_specs=jax.P("data", "model"), out_specs=jax.P("data"))
def summed(x):
    return jax.lax.psum(x, "model")


def test_shard_map(mesh):
    (y,) = mesh.compile(lowered(summed, placed("data", "model")))(X)
    check(y, X.reshape(8, 4, 2).sum(1))


def older_form(text):
    """A portable artifact has Shardy's annotations as `xla.sdy.*` strings and custom calls."""
    return jaxlib_mlir.serialize(text.encode(), "1.9.0")


@pytest.mark.parametrize(
    "encode",
    [
        older_form,
        pytest.param(lambda x: jaxlib_mlir.to_text(older_form(x)), marks=pytest.mark.slow),
    ],
)
def test_shard_map_in_the_older_form(mesh, encode):
    program = encode(lowered(summed, placed("data", "model")))
    assert "xla.sdy.GlobalToLocalShape" in str(program)
    exe = mesh.compile(program)
    (y,) = exe(X)
    assert (exe.parameter_specs, y.spec) == ((("data", "model"),), (None, None))
    for shard in y.shards.values():
        check(shard, X.reshape(8, 4, 2).sum(1))


def test_the_older_form_with_a_damaged_annotation(mesh, text):
    damaged = jaxlib_mlir.to_text(older_form(text)).replace("#sdy.mesh<[", "#sdy.mesh<")
    with pytest.raises(errors.InvalidArgumentError, match="not valid Shardy"):
        mesh.compile(damaged)


def with_aliases(text):
    shardings = set(re.findall(r"#sdy\.sharding<[^>]*>", text))
    assert len(shardings) == 2
    for index, sharding in enumerate(shardings):
        text = f"#s{index} = {sharding}\n" + text.replace(sharding, f"#s{index}")
    return text


def with_a_comment(text):
    return '// vhlo, and sdy.mesh @mesh = <["other"=3]>\n' + text


def with_inline_meshes(text):
    definition = re.search(r"sdy\.mesh @mesh = (<.*?>).*", text)
    return text.replace(definition[0], "").replace("<@mesh,", f"<mesh{definition[1]},")


@pytest.mark.parametrize("encode", [with_aliases, generic_form, with_inline_meshes, with_a_comment])
def test_shardings_however_they_are_spelled(mesh, eight, text, encode):
    exe = mesh.compile(encode(text), donate=0)
    (y,) = exe(X, W)
    assert (exe.parameter_specs, y.spec) == ((("data", None), (None, "model")), ("data", None))
    check(y, np.tanh(X @ W))
    assert [x.shape for x in eight.compile(encode(text)).parameter_types] == [(4, 8), (8, 2)]


def test_exported_bytecode(mesh):
    jitted = jax.jit(layer, out_shardings=placed(("model", "data")))
    exported = jax.export.export(jitted)(*described(placed("data"), placed(None, "model")))
    exe = mesh.compile(exported.mlir_module_serialized)
    (y,) = exe(X, W)
    assert (exe.parameter_specs[0], y.spec) == (("data", None), (("model", "data"), None))
    check(y, np.tanh(X @ W))


def gspmd(before, after="{replicated}"):
    return f"""func.func @main(%x: tensor<8x8xf32> {{mhlo.sharding = "{before}"}})
        -> (tensor<8x8xf32> {{mhlo.sharding = "{after}"}}) {{
      %0 = stablehlo.dot %x, %x : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
      return %0 : tensor<8x8xf32>
    }}"""


@pytest.mark.parametrize(
    ("sharding", "spec"),
    [
        ("{devices=[2,4]<=[8]}", ("data", "model")),
        ("{devices=[1,4,2]<=[2,4]T(1,0) last_tile_dim_replicate}", (None, "model")),
        ("{devices=[8,1]7,0,1,2,3,4,5,6}", None),
    ],
)
def test_gspmd_notation(mesh, sharding, spec):
    (y,) = mesh.compile(gspmd(sharding, sharding))(X)
    assert y.spec == spec
    check(y, X @ X)


def test_axes_are_matched_by_name(eight, text):
    turned = Mesh(eight, model=4, data=2)
    (y,) = turned.compile(text)(turned.put(X, "data"), W)
    assert y.spec == ("data", None)
    check(y.shards[1], np.tanh(X @ W)[4:])


def test_on_a_sub_mesh(mesh, eight):
    text = lowered(layer, placed("model", on=AbstractMesh((4,), ("model",))), None)
    (y,) = mesh[1].compile(text)(X, W)
    assert [shard.device for shard in y.shards.values()] == eight.devices[4:]
    check(y, np.tanh(X @ W))

    stage = Mesh(eight, stage=2, model=4, ranks=range(4))
    absent = stage[1].compile(text)
    assert (absent.executable, absent(X, W)[0].shards) == (None, {})
    with pytest.raises(errors.FailedPreconditionError, match="only some"):
        stage.compile(text)


def test_donation(mesh, text):
    x = mesh.put(X, "data")
    check(mesh.compile(text, donate=0)(x, W)[0], np.tanh(X @ W))
    assert x.is_deleted()


def test_wrong_arguments(mesh, eight, exe):
    for arguments, words in [
        ((eight.put(X), W), "Argument 0 is a plain buffer"),
        ((X, W[:4]), r"Argument 1 is float32\[4,8\] but the program takes float32\[8,8\]"),
        ((X, mesh.put(W.astype(np.int32))), r"is int32\[8,8\]"),
        ((mesh[0].put(X), W), "on another mesh"),
        ((exe(X, W), W), "Unpack it"),
        ((X,), "takes 2 argument"),
    ]:
        with pytest.raises(errors.InvalidArgumentError, match=words):
            exe(*arguments)


def test_wrong_programs(mesh, eight, text):
    for on, program, words in [
        (mesh[0], text, "lowered for 8 devices, and the mesh .model=4. has 4"),
        (Mesh(eight, data=4, model=2), text, "Make the sizes agree"),
        (mesh, text.replace("8x8x", "7x7x"), "dimension 0 cannot be split evenly over 2"),
        (mesh, gspmd("{maximal device=0}"), "not a plain tiling"),
        (mesh, "HloModule m", "HLO goes to client.compile"),
    ]:
        with pytest.raises(errors.Error, match=words):
            on.compile(program)


def test_an_error_on_one_device_is_raised_where_it_is_awaited(mesh, eight, handlers):
    gate = Gate(eight, handlers)
    exe = mesh.compile(
        f"""func.func @main(%x: tensor<{WIDTH}xf32>) -> tensor<{WIDTH}xf32> {{
          %0 = stablehlo.add %x, %x : tensor<{WIDTH}xf32>
          return %0 : tensor<{WIDTH}xf32>
        }}"""
    )
    shards = [np.ones(WIDTH, np.float32)] * 8
    shards[5] = gate.program(eight.put(shards[5], eight.devices[5]))[0]
    try:
        (y,) = exe(mesh.from_shards(shards, ()))
        assert not y.is_ready()
        with pytest.raises(errors.DeadlineExceededError):
            y.block_until_ready(0.01)
    finally:
        gate.open(fail=True)

    async def awaited():
        await y

    for wait in (y.block_until_ready, lambda: np.asarray(y), lambda: asyncio.run(awaited())):
        with pytest.raises(errors.Error, match="the gate failed"):
            wait()


PIECES = ["", "0", "9" * 30, "-", "?", '"data"', '"x":(1)2', "T(", *'{}[]<>(),="@']


@settings(max_examples=300)
@given(st.data())
def test_damaged_annotations_are_read_or_refused(text, data):
    program = data.draw(st.sampled_from([text, gspmd("{devices=[2,4]<=[4,2]T(1,0)}")]))
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(0, program.index("stablehlo.dot")))
        end = min(start + data.draw(st.integers(0, 4)), program.index("stablehlo.dot"))
        program = program[:start] + data.draw(st.sampled_from(PIECES)) + program[end:]
    try:
        read = _annotations.read(program.encode(), {"data": 2, "model": 4})
    except errors.Error:
        return
    for _, split in read.parameters + read.results:
        assert len(split.tiles) == 8
        assert len(set(split.tiles)) == np.prod(split.counts)

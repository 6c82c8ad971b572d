"""What a model from jax.export takes and gives, on the real CPU plugin."""

import collections
import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import ShapeDtypeStruct

import xlaplug
from support.exports import PARAMS, affine, exported, floats, symbolic
from support.processes import run_python
from xlaplug import NamedType, errors
from xlaplug._programs.models.formats import is_model
from xlaplug._programs.models.reading import read_model


@pytest.fixture(scope="module")
def artifact():
    return exported(affine, PARAMS, symbolic("b, 3"), scale=1.0)


@pytest.fixture(scope="module")
def model(cpu, artifact):
    return cpu.load_model(artifact)


def assert_same(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for ours, theirs in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        assert isinstance(ours, xlaplug.Buffer)
        np.testing.assert_allclose(np.asarray(ours), np.asarray(theirs), 1e-6, strict=True)


@pytest.mark.parametrize("form", ["object", "bytearray", "bytes", "path", "name"])
def test_each_form_gives_the_answer_of_jax(cpu, artifact, form, tmp_path):
    data, path = artifact.serialize(), tmp_path / "model"
    path.write_bytes(data)
    forms = {
        "object": artifact,
        "bytearray": data,
        "bytes": bytes(data),
        "path": path,
        "name": str(path),
    }
    model = cpu.load_model(forms[form])
    assert isinstance(model, xlaplug.Model)
    x = floats(5, 3)
    assert_same(model(PARAMS, x, scale=2), artifact.call(PARAMS, x, scale=2.0))


def test_arrays_have_names(model):
    assert model.inputs == (
        NamedType("params.dense.bias", "float32", (2,)),
        NamedType("params.dense.kernel", "float32", (3, 2)),
        NamedType("x", "float32", ("b", 3)),
        NamedType("scale", "float32", ()),
    )
    assert [f"{x.name} {x}" for x in model.outputs] == ["sums.0 float32[b]", "y float32[b,2]"]
    assert repr(model).startswith("<xlaplug.Model affine(params.dense.bias: float32[2], ")


@pytest.mark.parametrize(
    ("function", "args", "names"),
    [
        (lambda *xs: xs[0] + xs[1], (1.0, 2.0), ["arg0", "arg1"]),
        (lambda unused, x: x, (1.0, 2.0), ["arg0", "x"]),
        (lambda p: p, ({"a.b": 1.0, "a": {"b": 2.0}},), ["p['a']['b']", "p['a.b']"]),
        (lambda outer: exported(lambda x: -x, symbolic("b")).call(outer), (floats(2),), ["outer"]),
    ],
)
def test_names_are_unique_and_the_functions_own(function, args, names):
    assert [x.name for x in read_model(exported(function, *args)).inputs] == names


def test_positional_arguments_may_be_named(model):
    x = floats(1, 3)
    assert_same(model(x=x, scale=2, params=PARAMS), jax.jit(affine)(PARAMS, x, scale=2.0))


def with_dense(**arrays):
    return {"dense": PARAMS["dense"] | arrays}


X = floats(1, 3)


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        (({"dense": {"kernel": 1}}, X), {}, "params.dense.bias is missing"),
        ((with_dense(gain=1), X), {}, "params.dense.gain is extra"),
        (({"dense": {"kernel": 1, "bais": 1}}, X), {}, "bias is missing; params.dense.bais is ex"),
        (({"dense": {"kernel": 1, 2: 1}}, X), {}, "bias is missing; params.dense.2 is extra"),
        (({"dense": [1, 2]}, X), {}, "params.dense has the type list instead of dict"),
        ((PARAMS,), {}, r"x is missing. Call it as model\(params, x, \*, scale\)"),
        ((PARAMS, X, 1), {}, "3 positional argument"),
        ((PARAMS, X), {"x": X}, "x is given twice"),
        ((PARAMS, X), {"self": 1}, "self is extra"),
        ((with_dense(bias=floats(3)), X), {}, r"dense.bias is float32\[3\], .* float32\[2\]"),
        ((PARAMS, floats(1, 4)), {}, r"input x is float32\[1,4\], .* float32\[b,3\]"),
        ((PARAMS, floats(1, 4)), {}, "Give dimension 1 the size 3"),
        ((PARAMS, floats(3)), {}, r"input x is float32\[3\].* with 2 dimension\(s\), not 1"),
        ((PARAMS, X.astype(np.int32)), {}, r"input x is int32\[1,3\].* astype"),
        ((PARAMS, None), {}, "input x is None"),
        ((PARAMS, {"x": X}), {}, "input x is {"),
        ((PARAMS, np.ma.masked_all((1, 3), np.float32)), {}, "input x is a masked array"),
        ((PARAMS, np.full((1, 3), 1e300)), {}, "input x has the value 1e.300"),
    ],
)
@pytest.mark.parametrize("is_warm", [False, True])
def test_a_wrong_input_is_named(cpu, model, artifact, args, kwargs, message, is_warm):
    if is_warm:
        model(PARAMS, X, scale=1)
    with pytest.raises(errors.InvalidArgumentError, match=message):
        (model if is_warm else cpu.load_model(artifact))(*args, scale=1, **kwargs)


def test_dropped_arguments_are_still_checked(cpu):
    artifact = exported(lambda a, b, c: a - c, floats(2), floats(3), floats(2))
    assert artifact.module_kept_var_idx == (0, 2)
    model = cpu.load_model(artifact)
    assert np.asarray(model([5, 7], floats(3), [1, 2])).tolist() == [4, 5]
    with pytest.raises(errors.InvalidArgumentError, match=r"arg1 is float32\[4\]"):
        model(floats(2), floats(4), floats(2))


def test_empty_pytrees(cpu):
    assert_same(cpu.load_model(exported(lambda: (1, None, {})))(), (np.int32(1), None, {}))
    model = cpu.load_model(exported(lambda x, nothing: None, 1.0, None))
    assert model(1.0, None) is None
    with pytest.raises(errors.InvalidArgumentError, match="has the type int instead of NoneType"):
        model(1.0, 3)


@pytest.fixture(scope="module")
def constrained(cpu):
    (n,) = jax.export.symbolic_shape("n", constraints=["n <= 4"])
    shapes = (ShapeDtypeStruct(shape, "f") for shape in ((2 * n,), (n + 1,), (2 * n,)))
    return cpu.load_model(exported(lambda x, y, z: (x + z)[: n + 1] + y, *shapes).serialize())


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ((10, 6, 10), r"x is float32\[10\] for float32\[2\*n\].* constraint n <= 4"),
        ((5, 3, 5), "remainder 1"),
        ((0, 1, 0), "value >= 1 for dimension variable 'n'"),
        ((4, 4, 4), r"y is float32\[4\] for float32\[n \+ 1\].* inconsistency"),
        ((4, 3, 6), r"2\*n is 4 in the input x .* but 6 in the input z"),
    ],
)
def test_constraints_survive_serialization(constrained, sizes, message):
    assert constrained(*map(floats, (4, 3, 4))).shape == (3,)
    with pytest.raises(errors.InvalidArgumentError, match=message):
        constrained(*map(floats, sizes))


def test_types_follow_from_the_variables():
    artifact = exported(lambda x: x, symbolic("a, in, 2*a + 1, a*a*in, floordiv(a, 2), 7"))
    model = read_model(artifact)
    assert model.dimensions == ["a", "in"]
    assert [x.shape for x in model.types_for({"a": 5}, 3)] == [(5, 3, 11, 75, 2, 7)]
    with pytest.raises(errors.InvalidArgumentError, match=r"named c\. It has a, in"):
        model.types_for({"c": 1})


def test_operations_whose_shapes_are_symbolic(cpu):
    def function(x):
        values, indices = jax.lax.top_k(x.T, x.shape[0])
        return values, indices, jnp.cumsum(x, 0), x.reshape(-1)[1:], jnp.arange(x.shape[0])

    x = floats(3, 4)
    assert_same(cpu.load_model(exported(function, symbolic("b, 4")))(x), jax.jit(function)(x))


def test_64_bits_are_kept_or_narrowed_as_exported(cpu):
    with jax.enable_x64():
        data = exported(lambda x, i: (x + 1e-12, i + 1), 1.0, 1).serialize()
    assert [np.asarray(x).item() for x in cpu.load_model(data)(1, 2**40)] == [1 + 1e-12, 2**40 + 1]

    narrow = cpu.load_model(exported(lambda x, i: (x, i + 1), floats(1), np.zeros(1, np.int32)))
    assert_same(narrow(np.array([0.5]), np.array([7])), (np.float32([0.5]), np.int32([8])))
    for too_large in (np.array([2**31]), [2**31]):
        with pytest.raises(errors.InvalidArgumentError, match=r"input i .* not fit int32"):
            narrow([0.5], too_large)
    with pytest.raises(errors.InvalidArgumentError, match=r"input i is float64\[1\]"):
        narrow([0.5], [1.5])


def test_prng_keys_go_in_as_keys_or_data_and_come_out_as_data(cpu):
    def sample(key):
        return jax.random.split(key)[0], jax.random.bits(key, (3,))

    key = jax.random.key(7)
    model = cpu.load_model(exported(sample, key).serialize())
    next_key, bits = sample(key)
    assert_same(result := model(key), (jax.random.key_data(next_key), bits))
    assert_same(model(result[0])[1], sample(next_key)[1])
    with pytest.raises(errors.InvalidArgumentError, match="input key has the dtype key<rbg>"):
        model(jax.random.key(7, impl="rbg"))


def test_the_gradient_of_an_integer(cpu):
    gradient = exported(lambda x, i: (x * i, i), 1.0, 2).vjp()
    result = cpu.load_model(gradient)(1.0, 2, 3.0, np.zeros((), jax.dtypes.float0))
    assert [np.asarray(x).item() for x in result] == [6, False]


def test_a_traced_argument_is_refused(model):
    with pytest.raises(errors.InvalidArgumentError, match="input x is being traced"):
        jax.jit(lambda x: model(PARAMS, x, scale=1))(X)


@pytest.mark.parametrize("shape", ["b", "2"])
def test_ordered_effects_need_no_tokens_from_the_caller(cpu, shape):
    from jax._src import effects
    from jax.extend.core import Primitive
    from jax.interpreters import mlir

    class Ordered(effects.Effect):
        pass

    for kinds in (effects.ordered_effects, effects.lowerable_effects):
        kinds.add_type(Ordered)
    effect, primitive = Ordered(), Primitive("ordered")
    primitive.def_effectful_abstract_eval(lambda x: (x, {effect}))
    mlir.register_lowering(primitive, lambda ctx, x: ctx.set_tokens_out(ctx.tokens_in) or [x])
    function = jax.jit(lambda x: primitive.bind(x) + 1, donate_argnums=0)
    artifact = jax.export.export(function, platforms=["tpu", "cpu"])(symbolic(shape))
    assert artifact.ordered_effects
    assert_same(cpu.load_model(artifact)([1, 2]), np.float32([2, 3]))


def test_custom_nodes_must_be_registered(cpu):
    point = collections.namedtuple("Point", "x y")
    jax.export.register_namedtuple_serialization(point, serialized_name="tests.Point")
    data = exported(lambda p: point(p.y, p.x), point(1.0, 2.0)).serialize()
    model = cpu.load_model(data)
    assert [x.name for x in model.inputs] == ["p.x", "p.y"]
    assert_same(model(point(3, 4)), point(np.float32(4), np.float32(3)))
    with pytest.raises(errors.InvalidArgumentError, match="p has the type tuple instead of Point"):
        model((3, 4))
    with pytest.raises(errors.FailedPreconditionError, match=r"tests\.Other, .* register_"):
        cpu.load_model(data.replace(b"tests.Point", b"tests.Other"))


def test_the_static_data_of_a_node_must_match(cpu):
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Power:
        base: float
        exponent: int = dataclasses.field(metadata={"static": True})

    model = cpu.load_model(exported(lambda p: p.base**p.exponent, Power(1.0, 2)))
    assert float(model(Power(3.0, 2))) == 9
    with pytest.raises(errors.InvalidArgumentError, match=r"p has the static data \(3,\)"):
        model(Power(3.0, 3))


@pytest.mark.parametrize(
    ("platforms", "expected"),
    [(["cpu", "tpu"], 1), (["cuda", "tpu", "cpu"], 1), (["cuda", "tpu"], 3), (["cuda"], 2)],
)
def test_the_code_for_the_clients_platform_runs(cpu, platforms, expected):
    def which():
        return jax.lax.platform_dependent(cpu=lambda: 1, cuda=lambda: 2, tpu=lambda: 3)

    assert (
        int(cpu.load_model(jax.export.export(jax.jit(which), platforms=platforms)())()) == expected
    )


def cholesky(cpu, *platforms):
    export = jax.export.export(jax.jit(jnp.linalg.cholesky), platforms=platforms)
    return cpu.load_model(export(symbolic("b, 2, 2")))([[[4, 2], [2, 10]]])


def test_portable_code_replaces_a_library_that_the_plugin_lacks(cpu):
    assert_same(cholesky(cpu, "cpu", "tpu"), np.float32([[[2, 0], [1, 3]]]))
    with pytest.raises(errors.NotFoundError, match=r"(?s)lapack.*jaxlib"):
        cholesky(cpu, "cpu")
    with pytest.raises(errors.NotFoundError, match=r'(?s)exported for cuda, .*\["cpu", "tpu"\]'):
        cholesky(cpu, "cuda")


@pytest.mark.parametrize(
    ("source", "kind", "message"),
    [
        (b"func.func @main() {}", errors.InvalidArgumentError, "neither .* client.compile"),
        (b"", errors.InvalidArgumentError, "neither"),
        (b"PK\3\4 cut short", errors.InvalidArgumentError, "not a whole .pt2"),
        (affine, errors.InvalidArgumentError, "got function. Pass the result of jax.export"),
        ("no-such-model.jax", errors.NotFoundError, "no-such-model.jax"),
    ],
)
def test_what_is_not_a_model(cpu, source, kind, message):
    with pytest.raises(kind, match=message):
        cpu.load_model(source)


def test_a_file_that_is_cut_short(cpu, artifact):
    data = bytes(artifact.serialize())
    assert is_model(data)
    assert not is_model(artifact.mlir_module_serialized)
    for size in range(0, len(data) - 8, 97):
        with pytest.raises((errors.DataLossError, errors.InvalidArgumentError)):
            cpu.load_model(data[:size])


def test_jax_is_imported_late_and_starts_no_backend(artifact, tmp_path):
    (tmp_path / "model").write_bytes(artifact.serialize())
    result = run_python(
        f"""
import sys, numpy as np, xlaplug
client = xlaplug.create_client("cpu")
assert "jax" not in sys.modules and "jaxlib" not in sys.modules
model = client.load_model({str(tmp_path / "model")!r})
params = dict(dense=dict(kernel=np.ones((3, 2)), bias=[0, 1]))
print(np.asarray(model(params, [[1, 2, 3]], scale=1)["y"]), "torch" in sys.modules)
""",
        bare=True,
        JAX_PLATFORMS="absent",
    )
    assert result.stdout == "[[6. 7.]] False\n", result.stderr

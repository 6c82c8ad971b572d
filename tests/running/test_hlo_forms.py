"""HLO and StableHLO as compilers and their tests write them."""

import itertools

import jax
import numpy as np
import pytest
import safetensors.numpy

from xlaplug import errors
from xlaplug._programs import hlo
from xlaplug._programs.protobuf import replaced, submessages, with_fields

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
ORDERS = list(itertools.permutations(range(3)))
ANSWER = "a = f32[] constant(21)\n ROOT b = f32[] add(a, a)"


@pytest.fixture(autouse=True)
def without_children(monkeypatch):
    monkeypatch.setattr(hlo, "from_text", hlo.from_own_text)


def layout(order, rest=""):
    return f"{{{','.join(map(str, order))}{rest}}}"


@pytest.mark.parametrize(
    "start",
    [
        "ENTRY top",
        "top",
        "%top.1 () -> f32[]",
        "// RUN: hlo-opt %s | FileCheck %s\n// CHECK: ENTRY {{.*}}\n/* A note. */ ENTRY top",
        "// RUN: hlo-opt %s\n// -----\nHloModule m\n// -----\nENTRY top",
        "modules { ROOT a = f32[] constant(1) }\nENTRY top",
    ],
)
def test_text_with_or_without_a_header(cpu, start):
    assert float(cpu.compile(f"{start} {{\n{ANSWER}\n}}")()[0]) == 42


def test_an_error_has_the_line_of_the_text_as_it_was_given(cpu):
    with pytest.raises(errors.InvalidArgumentError, match="parsing 3:"):
        cpu.compile("// A note.\nENTRY top {\n ROOT a = f32[] nonsense()\n}")


@pytest.mark.parametrize(
    "program",
    [f"HloModule m\ne {{ {ANSWER} }}", f"ENTRY e {{ {ANSWER} }}", "func.func @main() { return }"],
)
def test_a_file_of_several_tests(cpu, program):
    with pytest.raises(errors.InvalidArgumentError, match=r"3 programs.*file of its own"):
        cpu.compile("\n// -----\n".join([program] * 3))


@pytest.mark.parametrize("rest", ["", ":T(8,128)", ":T(2,128)(2,1)S(1)", ":S(5)"])
@pytest.mark.parametrize("order", [(2, 1, 0), (0, 1, 2), (0, 2, 1)])
def test_any_layout_at_the_boundary(cpu, order, rest):
    exe = cpu.compile(f"""ENTRY e {{
        x = f32[2,3,4]{layout(order, rest)} parameter(0)
        flat = f32[24] reshape(x)
        moved = f32[4,2,3]{layout(order[::-1], rest)} transpose(x), dimensions={{2,0,1}}
        ROOT both = (f32[24], f32[4,2,3]{layout(order[::-1], rest)}) tuple(flat, moved) }}""")
    flat, moved = exe(X)
    np.testing.assert_array_equal(flat, X.ravel())
    np.testing.assert_array_equal(moved, X.transpose(2, 0, 1))


@pytest.mark.parametrize("mode", ["{0,2,1}", "{2,1,0:T(8,128)}", "auto"])
def test_any_layout_of_a_result_in_stablehlo(cpu, mode):
    exe = cpu.compile(f"""!T = tensor<2x3x4xf32>
        func.func @main(%x: !T) -> (!T {{mhlo.layout_mode = "{mode}"}}) {{
          %0 = stablehlo.negate %x : !T
          return %0 : !T }}""")
    np.testing.assert_array_equal(exe(cpu.put(X))[0], -X)


@pytest.mark.parametrize(("before", "after"), [*zip(ORDERS, ORDERS[2:] + ORDERS[:2], strict=True)])
def test_a_bitcast_keeps_the_bytes_in_their_order(cpu, before, after):
    exe = cpu.compile(f"""ENTRY e {{
        x = f32[2,3,4]{layout(before)} parameter(0)
        ROOT y = s32[6,2,2]{layout(after)} bitcast(x) }}""")
    stored = np.asarray(exe(X)[0]).transpose(after[::-1])
    assert stored.tobytes() == X.transpose(before[::-1]).tobytes()


def test_tuples_are_passed_as_their_arrays(cpu):
    program = """HloModule m, input_output_alias={ {1}: (0, {0}, may-alias) }
      ENTRY e {
        p = (f32[2,3,4]{0,1,2}, (s32[], ())) parameter(0)
        q = s32[] parameter(1)
        x = f32[2,3,4]{0,1,2} get-tuple-element(p), index=0
        inner = (s32[], ()) get-tuple-element(p), index=1
        n = s32[] get-tuple-element(inner), index=0
        less = s32[] subtract(n, q)
        pair = (s32[], s32[]) tuple(less, q)
        ROOT r = ((s32[], s32[]), f32[2,3,4]{0,1,2}) tuple(pair, x) }"""
    x = cpu.put(X)
    less, q, same = cpu.compile(program, donate=2)(x, 7, 2)
    assert (int(less), int(q), x.is_deleted()) == (5, 2, False)
    np.testing.assert_array_equal(same, X)


def test_a_total_order_in_the_field_of_newer_releases(cpu):
    module = hlo.from_own_text(b"""HloModule m ENTRY e {
        a = f32[2] parameter(0) b = f32[2] parameter(1)
        ROOT c = pred[2] compare(a, b), direction=LT }""")

    def ordered(instruction):
        is_compare = submessages(instruction, 2) == [b"compare"]
        return with_fields(instruction, {72: [], 102: [b"TOTAL"]} if is_compare else {})

    newer = replaced(memoryview(module), 3, lambda x: replaced(x, 2, ordered))
    operands = np.float32([-0.0, 1]), np.float32([0.0, np.nan])
    assert np.asarray(cpu.compile(module)(*operands)[0]).tolist() == [False, False]
    assert np.asarray(cpu.compile(newer)(*operands)[0]).tolist() == [True, True]


def test_a_manual_region_with_the_named_shardings_of_newer_releases(cpu):
    with pytest.raises(errors.UnimplementedError, match=r"middle of XLA's part.*module\.mlir"):
        cpu.compile(
            """!T = tensor<2xf32> func.func @main(%x: !T) -> !T {
              %0 = stablehlo.custom_call @SPMDFullToShardShape(%x)
                {mhlo.sharding = "{mesh['d'=2], manual}"} : (!T) -> !T
              return %0 : !T }""",
            partitions=2,
        )


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("check.expect_eq_const %x, dense<1.0> : !T", "its interpreter.*Remove them"),
        ("check.expect_close", "its interpreter.*Remove them"),
        ("__cublas$gemm", "another platform.*before optimization"),
        ("annotate_device_placement", "another kind of memory.*--plugin jaxlib"),
    ],
)
def test_a_call_that_only_another_runtime_has(cpu, line, advice):
    if " " not in line:
        line = (
            f'stablehlo.custom_call @"{line}"(%x, %x) {{has_side_effect = true}} : (!T, !T) -> ()'
        )
    with pytest.raises(errors.Error, match=advice):
        cpu.compile(f"!T = tensor<f32>\nfunc.func @main(%x: !T) {{\n{line}\nreturn }}")


def test_the_advice_for_linear_algebra_works(cpu):
    def factors(a):
        linalg = jax.numpy.linalg
        solved = jax.scipy.linalg.solve_triangular(a, a)
        return (
            linalg.cholesky(a),
            abs(linalg.qr(a)[1]),
            linalg.svd(a)[1],
            linalg.eigh(a)[0],
            solved,
        )

    a = np.float32([[4, 1], [1, 3]])
    traced = jax.jit(factors).trace(a)
    with pytest.raises(errors.Error, match=r'lower\(lowering_platforms=\("tpu",\)\)'):
        cpu.compile(traced.lower(lowering_platforms=("cpu",)).as_text())
    exe = cpu.compile(traced.lower(lowering_platforms=("tpu",)).as_text())
    for ours, theirs in zip(exe(a), factors(a), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_a_model_is_sent_to_load_model(cpu, tmp_path):
    exported = jax.export.export(jax.jit(jax.numpy.negative))(X)
    (path := tmp_path / "model.jax").write_bytes(exported.serialize())
    for model in (exported, exported.serialize(), path):
        with pytest.raises(errors.InvalidArgumentError, match=r"client\.load_model"):
            cpu.compile(model)
    for model in (exported.serialize(), path):
        with pytest.raises(errors.InvalidArgumentError, match=r"client\.load_model"):
            cpu.load(model)


@pytest.mark.parametrize(
    ("named", "tiles"),
    [
        ("[{'a'}, {'b'}]", [(0, 0), (0, 1), (1, 0), (1, 1)]),
        ("[{'b'}, {}]", [(0, 0), (1, 0), (0, 0), (1, 0)]),
        ("[{}, {'b','a'}]", [(0, 0), (0, 2), (0, 1), (0, 3)]),
        ("[{}, {}]", [(0, 0)] * 4),
    ],
)
def test_a_sharding_that_names_the_axes_of_a_mesh(cpu, named, tiles):
    sharding = f"{{mesh['a'=2,'b'=2], {named}}}"
    exe = cpu.compile(f"""HloModule m, num_partitions=4
      ENTRY e {{
        x = f32[4,4] parameter(0), sharding={sharding}
        n = s32[4,4] iota(), iota_dimension=0
        m = s32[4,4] iota(), iota_dimension=1
        ROOT y = (s32[4,4], s32[4,4]) tuple(n, m), sharding={{{sharding}, {sharding}}} }}""")
    shape = exe.parameter_types[0].shape
    assert shape == tuple(4 // (1 + max(along)) for along in zip(*tiles, strict=True))
    rows, columns = exe.run_per_device([np.zeros(shape, np.float32)] * 4)
    corners = [
        (np.asarray(r)[0, 0], np.asarray(c)[0, 0]) for r, c in zip(rows, columns, strict=True)
    ]
    assert corners == [(row * shape[0], column * shape[1]) for row, column in tiles]


def test_an_executable_with_its_weights_is_sent_to_run(cpu):
    saved = np.frombuffer(cpu.compile("func.func @main() { return }").serialize(), np.uint8)
    with pytest.raises(errors.InvalidArgumentError, match=r"with its weights.*xlaplug run"):
        cpu.load(safetensors.numpy.save({"xlaplug.executable": saved}))

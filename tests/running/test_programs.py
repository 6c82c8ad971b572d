import io
import re

import jax
import numpy as np
import pytest
from jax.interpreters import mlir

import transformer
import xlaplug
from support.processes import run_python
from support.programs import DOUBLE, program
from xlaplug import errors
from xlaplug.programs import jaxlib_mlir

X = np.arange(8, dtype=np.float32)


def assert_doubles(client, source):
    np.testing.assert_array_equal(client.compile(source)(X)[0], X + X)


@pytest.mark.filterwarnings("ignore:.*fused multiply-add")
@pytest.mark.parametrize("form", ["text", "debug text", "export"])
def test_a_transformer_block_gives_jaxs_answer(cpu, form):
    function, inputs = jax.jit(transformer.block), transformer.inputs()
    if form == "export":
        source = jax.export.export(function)(*inputs).mlir_module_serialized
    else:
        source = function.lower(*inputs).as_text(debug_info=form == "debug text")
    for ours, theirs in zip(cpu.compile(source)(*inputs), function(*inputs), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_a_file_as_people_save_it(cpu, tmp_path, encoding, newline):
    path = tmp_path / "my prögram.mlir"
    path.write_text("// café\n" + DOUBLE, encoding, newline=newline)
    assert_doubles(cpu, path)


def test_other_ways_to_give_a_program(cpu, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    bytecode = jaxlib_mlir.serialize(DOUBLE.encode(), "1.0.0")
    (tmp_path / "double.mlirbc").write_bytes(bytecode)
    for source in ("\ufeff" + DOUBLE, DOUBLE.encode(), bytearray(bytecode), "~/double.mlirbc"):
        assert_doubles(cpu, source)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (" \n", "empty"),
        ("absent.mlir", "Cannot read the program absent.mlir"),
        (b"\x93NUMPY\x01\x00", "binary data"),
        ("HloModule m\nENTRY e {}", "not valid HLO"),
        (5, "not a program"),
        (DOUBLE.replace("stablehlo.add", "stablehlo.ad"), r"(?s):2:8: .*stablehlo\.ad.*Correct"),
        (DOUBLE.replace("main", "other"), "`main`"),
        ("func.func private @main(%x: tensor<f32>) -> tensor<f32>", "without a body"),
        (program("?xf32"), "dynamic shapes"),
        (b"ML\xefR\x01", "Failed to parse"),
    ],
)
def test_what_is_no_program(cpu, source, message):
    with pytest.raises(xlaplug.Error, match=message):
        cpu.compile(source)


def test_results_of_every_form(cpu):
    assert cpu.compile("func.func @main(%x: tensor<8xf32>) { return }")(X) == ()
    (bounded,) = cpu.compile("""
        !T = tensor<?xf32, #stablehlo.bounds<8>>
        func.func @main(%x: tensor<8xf32>, %n: tensor<i32>) -> !T {
          %0 = stablehlo.set_dimension_size %x, %n, dim = 0 : (tensor<8xf32>, tensor<i32>) -> !T
          return %0 : !T
        }""")(X, 3)
    assert np.asarray(bounded).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "parameter", ["tensor<?xf32, #stablehlo.bounds<8>>", "tuple<tensor<f32>>", "!stablehlo.token"]
)
def test_parameters_that_the_host_cannot_pass(cpu, fake, parameter):
    for client in (cpu, xlaplug.create_client(fake)):
        with pytest.raises(errors.UnimplementedError, match="Parameter 0"):
            client.compile(f"func.func @main(%x: {parameter}) {{ return }}")


ALL_REDUCE = """%0 = "stablehlo.all_reduce"(%x) ({ ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %s = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %s : tensor<f32>
  }) {replica_groups = dense<> : tensor<0x0xi64>} : (TYPE) -> TYPE"""


def plain_bytecode(text):
    with mlir.make_ir_context():
        file = io.BytesIO()
        mlir.ir.Module.parse(text).operation.write_bytecode(file)
    return file.getvalue()


def with_layout(layout):
    return program("2x2xf32").replace("f32>)", f'f32> {{mhlo.layout_mode = "{layout}"}})', 1)


@pytest.mark.parametrize(
    "encode", [str, plain_bytecode, lambda text: jaxlib_mlir.serialize(text.encode(), "1.9.0")]
)
@pytest.mark.parametrize("layout", ["{0,1}", "{0, 1}", "auto", None])
def test_what_only_attributes_say(cpu, layout, encode):
    if layout:
        with pytest.raises(errors.UnimplementedError, match="layout"):
            cpu.compile(encode(with_layout(layout)))
    else:
        text = (
            f"module attributes {{mhlo.num_replicas = 2 : i32}} {{ {program('f32', ALL_REDUCE)} }}"
        )
        (sums,) = cpu.compile(encode(text)).run_per_device([1, 2])
        assert list(map(float, sums)) == [3, 3]


@pytest.mark.parametrize("layout", ["default", "{1,0}"])
def test_harmless_layouts_and_comments(cpu, layout):
    x = X[:4].reshape(2, 2)
    exe = cpu.compile("// mhlo.num_partitions = 2\n" + with_layout(layout))
    np.testing.assert_array_equal(exe(x)[0], x + x)


def test_a_program_that_needs_jaxlibs_own_code(cpu):
    with pytest.raises(xlaplug.Error, match="code in jaxlib"):
        cpu.compile(jax.jit(jax.numpy.linalg.inv).lower(np.eye(2, dtype=np.float32)).as_text())


@pytest.mark.filterwarnings("ignore:.*fused multiply-add")
@pytest.mark.parametrize(
    "function",
    [
        lambda x: jax.random.normal(jax.random.key(0), x.shape) + x,
        lambda x: jax.lax.scan(lambda total, item: (total + item, total), 0.0, x)[1],
        lambda x: jax.numpy.exp2(x) + jax.numpy.log2(x + 1) + jax.scipy.special.erfc(x),
        lambda x: jax.numpy.fft.fft(jax.numpy.sort(-x)),
        jax.grad(lambda x: jax.nn.logsumexp(jax.nn.gelu(x))),
    ],
)
def test_what_the_installed_jax_lowers(cpu, function):
    (y,) = cpu.compile(jax.jit(function).lower(X).as_text())(X)
    np.testing.assert_allclose(y, jax.jit(function)(X), rtol=1e-4, atol=1e-5)


def test_the_main_job_imports_no_framework():
    result = run_python(f"""
        (y,) = xlaplug.create_client().compile({DOUBLE!r})(np.ones(8, np.float32))
        print(np.asarray(y).sum(), {{"jax", "jaxlib", "ml_dtypes", "rich"}} & set(sys.modules))
    """)
    assert (result.stdout, result.stderr) == ("16.0 set()\n", "")


class TestVersions:
    @pytest.fixture
    def too_new(self, cpu):
        """StableHLO 1.15 revised the composite operation, so the CPU plugin cannot read this."""
        text = program(
            "8xf32",
            '%0 = stablehlo.composite "my.double" %x {decomposition = @double} : (TYPE) -> TYPE',
        ) + DOUBLE.replace("@main", "private @double")
        code = jaxlib_mlir.serialize(text.encode(), "1.17.0")
        assert cpu.attributes["stablehlo_current_version"] < [1, 15, 0]
        return code

    def test_converted_down(self, cpu, too_new):
        assert_doubles(cpu, too_new)

    def test_a_damaged_program_is_not_blamed_on_its_version(self, cpu, too_new):
        with pytest.raises(xlaplug.Error, match="damaged or cut short"):
            cpu.compile(too_new[: len(too_new) // 2])

    def test_explained_without_jaxlib(self, too_new):
        result = run_python(f"""
            sys.modules["jaxlib"] = None
            xlaplug.create_client().compile({too_new!r})
        """)
        assert re.search(r"StableHLO 1\.17\.0 .* up to 1\.13\.3.*jaxlib is missing", result.stderr)

    def test_explained_when_newer_than_jaxlib_too(self, cpu, too_new):
        future = too_new.replace(b"_v1.17.0", b"_v9.17.0").replace(b"add_v1", b"add_v9")
        with pytest.raises(xlaplug.Error, match=r"(?s)9\.17\.0 .* up to 1\.13\.3.*newer plugin"):
            cpu.compile(future)

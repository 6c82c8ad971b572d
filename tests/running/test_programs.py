import io
import re

import jax
import numpy as np
import pytest
from jax.interpreters import mlir

import transformer
import xlaplug
from support.processes import run_python
from support.programs import DOUBLE, generic_form, program
from xlaplug import errors
from xlaplug._base import jaxlib_adapter
from xlaplug._programs import jaxlib_mlir
from xlaplug._programs.request import prepare, read_request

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
def test_files_in_any_encoding_and_with_any_line_ends(cpu, tmp_path, encoding, newline):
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
        ("func.func private // A comment.\n @main()", "without a body"),
        (program("?xf32"), "dynamic shapes"),
        (b"ML\xefR\x01", "Failed to parse"),
    ],
)
def test_invalid_programs_are_refused(cpu, source, message):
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


def portable_bytecode(text):
    return jaxlib_mlir.serialize(text.encode(), "1.9.0")


def with_aliases(text):
    """Move the value of each `mhlo.*` attribute into an alias."""
    values = re.findall(r'mhlo\.\w+ = ("[^"]*"|\d+ : i32)', text)
    for index, value in enumerate(values):
        text = f"#a{index} = {value}\n" + text.replace(f"= {value}", f"= #a{index}")
    return text


SPELLINGS = [
    pytest.param(str, id="text"),
    plain_bytecode,
    portable_bytecode,
    generic_form,
    with_aliases,
    pytest.param(lambda text: text.replace(" = ", " // vhlo\n = // Comment.\n"), id="comments"),
    pytest.param(lambda text: re.sub(r"mhlo\.(\w+)_(\w+)", r'"mhlo.\1\\5F\2"', text), id="escapes"),
]


@pytest.mark.parametrize("encode", SPELLINGS)
def test_donation_however_the_program_is_spelled(cpu, encode):
    two = program("8xf32", "%0 = stablehlo.subtract %x, %y : TYPE")
    exe = cpu.compile(encode(two.replace("%x:", "%y: tensor<8xf32>, %x:")), donate=1)
    y, x = cpu.put(X), cpu.put(X * 3)
    np.testing.assert_array_equal(exe(y, x)[0], X * 2)
    assert (exe.donated, y.is_deleted(), x.is_deleted()) == ((1,), False, True)


def test_donation_keeps_large_constants_and_the_lines_of_errors(cpu):
    values = np.arange(100, dtype=np.float32)
    body = (
        f"%c = stablehlo.constant dense<{values.tolist()}> : TYPE\n%0 = stablehlo.add %x, %c : TYPE"
    )
    np.testing.assert_array_equal(
        cpu.compile(program("100xf32", body), donate=0)(values)[0], values * 2
    )
    dynamic = program("8xf32", '%0 = "chlo.constant_like"(%x) {value = 1 : i8} : (TYPE) -> TYPE')
    with pytest.raises(xlaplug.Error, match=":2:8: "):
        cpu.compile(dynamic, donate=0)


def test_attributes_in_strings_locations_and_other_modules_are_ignored(cpu):
    note = '"mhlo.num_replicas = 2, mhlo.layout_mode = \\"auto\\", sdy.mesh"'
    noted = DOUBLE.replace("f32>)", f"f32> {{my.note = {note}}} loc({note}))", 1)
    assert_doubles(cpu, noted)
    inner = "module @inner attributes {mhlo.num_replicas = 2 : i32} {}"
    assert prepare(read_request(DOUBLE + inner)).spread == (1, 1, False)


def test_a_quantized_program_can_donate(cpu):
    quantized = "tensor<8x!quant.uniform<i8:f32, 0.5:0>>"
    body = f"%q = stablehlo.uniform_quantize %x : (TYPE) -> {quantized}\n"
    exe = cpu.compile(program("8xf32", body + "%0 = stablehlo.add %x, %x : TYPE"), donate=0)
    assert exe.donated == (0,)
    np.testing.assert_array_equal(exe(X)[0], X + X)


def test_donating_in_a_program_without_main(cpu):
    with pytest.raises(xlaplug.Error, match="`main`"):
        cpu.compile(DOUBLE.replace("main", "other"), donate=0)


@pytest.fixture
def old_jaxlib(monkeypatch):
    def refuse(code):
        raise errors.FailedPreconditionError("It is too new.")

    monkeypatch.setattr(jaxlib_adapter, "parse_mlir", refuse)


REPLICATED = f"module attributes {{mhlo.num_replicas = 2 : i32}} {{ {program('f32', ALL_REDUCE)} }}"
RECURSIVE = program("f32", "%0 = func.call @main(%x) : (TYPE) -> TYPE")
NO_BODY = "func.func private // Nothing to return.\n @main(tensor<f32>) -> tensor<f32>"


def test_a_program_that_only_the_plugin_can_parse(cpu, old_jaxlib, tmp_path):
    # The second compile must warn too, so it cannot come from the cache.
    for _ in range(2):
        with pytest.warns(UserWarning, match="2 replica.*donate was ignored.*too new"):
            (sums,) = cpu.compile(REPLICATED, donate=0, cache=tmp_path).run_per_device([1, 2])
        assert list(map(float, sums)) == [3, 3]
    with pytest.raises(errors.UnimplementedError, match="layout"):
        cpu.compile(with_layout("{0,1}"))
    assert_doubles(cpu, generic_form(DOUBLE))


@pytest.mark.parametrize(
    ("text", "encode", "message"),
    [
        (RECURSIVE, str, "calls itself"),
        (RECURSIVE, generic_form, "calls itself"),
        (NO_BODY + "\n" + DOUBLE.replace("main", "other"), str, "without a body"),
        (NO_BODY, generic_form, "without a body"),
        (REPLICATED, with_aliases, "num_replicas is unknown.*too new"),
        (with_layout("{0,1}"), with_aliases, "layout_mode is unknown.*too new"),
    ],
    ids=["recursion", "generic recursion", "no body", "generic no body", "count", "layout"],
)
def test_refusals_when_only_the_plugin_can_parse(cpu, old_jaxlib, text, encode, message):
    with pytest.raises(errors.InvalidArgumentError, match=message):
        cpu.compile(encode(text))


@pytest.mark.parametrize("encode", SPELLINGS)
@pytest.mark.parametrize("layout", ["{0,1}", "{0, 1}", "auto", None])
def test_layouts_and_replica_counts_are_read_from_attributes(cpu, layout, encode):
    if layout:
        x = X[:4].reshape(2, 2)
        np.testing.assert_array_equal(cpu.compile(encode(with_layout(layout)))(x)[0], 2 * x)
    else:
        (sums,) = cpu.compile(encode(REPLICATED)).run_per_device([1, 2])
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
def test_programs_lowered_by_the_installed_jax(cpu, function):
    (y,) = cpu.compile(jax.jit(function).lower(X).as_text())(X)
    np.testing.assert_allclose(y, jax.jit(function)(X), rtol=1e-4, atol=1e-5)


def test_a_plain_compile_does_not_import_jaxlib(fake):
    with_a_call = jax.jit(lambda x: jax.jit(jax.numpy.add)(x, x) + jax.nn.relu(-x)).lower(X)
    assert "call @" in with_a_call.as_text()
    sources = [DOUBLE, with_a_call.as_text(), with_a_call.as_text(debug_info=True)]
    sources += map(portable_bytecode, (DOUBLE, jax.jit(lambda x: x * 2).lower(X).as_text()))
    result = run_python(f"""
        for source in {sources!r}:
            print(np.asarray(xlaplug.create_client().compile(source)(np.ones(8, "f"))[0]).sum())
        # This plugin gives no optimized program, so the types are read from the source.
        print(*xlaplug.create_client({str(fake)!r}).compile({DOUBLE!r}).parameter_types)
        print({{"jax", "jaxlib", "ml_dtypes", "rich"}} & set(sys.modules))
    """)
    assert (result.stdout, result.stderr) == ("16.0\n" * 5 + "float32[8]\nset()\n", "")


class TestVersions:
    @pytest.fixture
    def too_new(self, cpu):
        """StableHLO 1.15 revised the composite operation, so the CPU plugin cannot read this."""
        text = program(
            "8xf32",
            '%0 = stablehlo.composite "my.double" %x {decomposition = @double} : (TYPE) -> TYPE',
        ) + DOUBLE.replace("@main", "private @double")
        code = jaxlib_mlir.serialize(text.encode(), "1.15.0")
        assert cpu.attributes["stablehlo_current_version"] < [1, 15, 0]
        return code

    def test_a_newer_program_is_converted_down(self, cpu, too_new):
        assert_doubles(cpu, too_new)

    def test_a_damaged_program_is_not_blamed_on_its_version(self, cpu, too_new):
        with pytest.raises(xlaplug.Error, match="damaged or cut short"):
            cpu.compile(too_new[: len(too_new) // 2])

    def test_a_missing_jaxlib_is_explained(self, too_new):
        result = run_python(f"""
            sys.modules["jaxlib"] = None
            xlaplug.create_client().compile({too_new!r})
        """)
        assert re.search(r"StableHLO 1\.15\.0 .* up to 1\.13\.3.*jaxlib is missing", result.stderr)

    def test_a_program_newer_than_jaxlib_is_explained(self, cpu, too_new):
        future = too_new.replace(b"_v1.15.0", b"_v9.15.0").replace(b"add_v1", b"add_v9")
        with pytest.raises(xlaplug.Error, match=r"(?s)9\.15\.0 .* up to 1\.13\.3.*newer plugin"):
            cpu.compile(future)

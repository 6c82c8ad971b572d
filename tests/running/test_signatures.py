import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.programs import generic_form
from xlaplug._programs import jaxlib_mlir, protobuf, signature

TRICKY = """
// func.func @main(%no: tensor<1xi8>)
func.func private @main_helper(%no: tensor<2xi8>) { return }
func.func public @main(
    %a: tensor<2x3xbf16> {jax.arg_info = "x['a'], y) -> \\"", my.other = [1, 2]} loc("f(a, b)"),
    // a comment, with a comma)
    %b : tensor<complex<f32>>, %c: tensor<0xi1>) -> tensor<0xi1> { return %c : tensor<0xi1> }
"""
EXPECTED = ["bfloat16[2,3]", "complex64[]", "bool[0]"]


def test_the_source_and_the_plugin_give_the_same_types(cpu):
    assert list(map(str, signature.from_stablehlo(TRICKY.encode()).parameters)) == EXPECTED
    assert list(map(str, cpu.compile(TRICKY).parameter_types)) == EXPECTED


def test_bytecode_and_generic_form():
    for code in (jaxlib_mlir.serialize(TRICKY.encode(), "1.0.0"), generic_form(TRICKY).encode()):
        assert list(map(str, signature.from_stablehlo(code).parameters)) == EXPECTED


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("func.func @main() { return }", []),
        ("func.func @main(%x: tensor<2xi8>, %y: tensor<f16>) { return }", ["int8[2]", "float16[]"]),
        ("!a = tensor<3xi8> func.func @main(%x: !a) { return }", ["int8[3]"]),
        ("func.func @main(%x: tensor<3xi7>) { return }", ["None"]),
        ('// @main(%x: tensor<i8>)\nfunc.func @"main"() { return }', []),
        ('// @main(%x: tensor<i8>)\nfunc.func @"m\\61in"() { return }', []),
        ("module @m { func.func @main(%x: tensor<i8>) { return } } func.func @main() {return}", []),
        ("module {}", None),
    ],
)
def test_parameters_in_the_source(text, expected):
    found = signature.from_stablehlo(text.encode())
    assert (found and list(map(str, found.parameters))) == expected


@given(st.lists(st.integers(0, 2**64 - 1)), st.binary(), st.floats())
def test_protobuf_reads_what_it_writes(numbers, data, real):
    fields = [protobuf.field(1, n) for n in numbers] + [protobuf.field(2, real)]
    message = memoryview(b"".join([*fields, protobuf.field(300, data)]))
    assert protobuf.integers(message, 1) == numbers
    assert protobuf.submessages(message, 300) == [data]


@given(st.binary(max_size=12))
def test_a_damaged_module_has_no_signature(data):
    assert signature.from_hlo("hlo_with_config", b"\x0a\x7f" + data) is None

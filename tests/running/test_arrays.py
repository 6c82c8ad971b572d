import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import xlaplug
from support.programs import program
from xlaplug import errors
from xlaplug._programs.array_type import ArrayType

FLOAT8_KINDS = "e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"
MLIR_TYPES = {
    "bool": "i1",
    **{f"int{bits}": f"i{bits}" for bits in (2, 4, 8, 16, 32, 64)},
    **{f"uint{bits}": f"ui{bits}" for bits in (2, 4, 8, 16, 32, 64)},
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
    "complex64": "complex<f32>",
    "complex128": "complex<f64>",
    "bfloat16": "bf16",
    "float4_e2m1fn": "f4E2M1FN",
    **{f"float8_{kind}": f"f8{kind.upper()}" for kind in FLOAT8_KINDS},
}


def dtype_named(name):
    return np.dtype(getattr(ml_dtypes, name, name))


def assert_same(buffer, expected):
    actual = np.asarray(buffer)
    assert (buffer.dtype, buffer.shape) == (actual.dtype, actual.shape)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


@pytest.mark.parametrize("name", MLIR_TYPES)
def test_every_dtype_means_the_same_to_the_plugin(cpu, name):
    # An odd count leaves a packed type's last byte half full.
    values = np.array([1, -2, 4, -1, 2, 0.5, 1], np.float32)
    unsigned = name.startswith("uint") or "e8m0" in name
    values = np.clip(values, -2, 1) if name.endswith("int2") else values
    x = (abs(values) if unsigned else values).astype(dtype_named(name))
    own, wide = f"tensor<7x{MLIR_TYPES[name]}>", "tensor<7xcomplex<f64>>"
    exe = cpu.compile(f"""
        func.func @main(%x: {own}) -> ({own}, {wide}) {{
          %0 = stablehlo.reverse %x, dims = [0] : {own}
          %1 = stablehlo.convert %x : ({own}) -> {wide}
          return %0, %1 : {own}, {wide}
        }}""")
    assert [(t.dtype, t.shape) for t in exe.parameter_types] == [(x.dtype, (7,))]
    reversed_x, widened = exe(x)
    assert_same(reversed_x, x[::-1])
    assert np.asarray(widened).tolist() == x.tolist()


@pytest.mark.parametrize("name", MLIR_TYPES)
@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (3, 5)])
def test_round_trip(cpu, name, shape):
    x = (np.arange(np.prod(shape, dtype=int)) % 3 + 1).reshape(shape).astype(dtype_named(name))
    assert_same(cpu.put(x), x)
    assert_same(cpu.put(x.T), x.T)


@given(
    st.data(), hnp.arrays(hnp.integer_dtypes() | hnp.complex_number_dtypes(), hnp.array_shapes())
)
def test_any_view_in_any_byte_order(cpu, data, array):
    view = np.asarray(array[data.draw(hnp.basic_indices(array.shape))])
    view = view.transpose(data.draw(st.permutations(range(view.ndim))))
    assert_same(cpu.put(view), view.astype(view.dtype.newbyteorder("=")))


def test_broadcast_unaligned_and_swapped_arguments(cpu):
    exe = cpu.compile(program("2x3xf32"))
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(2, 3)
    for view in (np.broadcast_to(x[0], (2, 3)), unaligned, x.astype(">f4"), np.asfortranarray(x)):
        assert_same(exe(view)[0], (view + view).astype(np.float32))


def test_swapped_bfloat16(cpu):
    x = np.array([1.5, -3], ml_dtypes.bfloat16)
    assert_same(cpu.put(x.byteswap().view(x.dtype.newbyteorder())), x)


@pytest.mark.parametrize(("tensor", "shape"), [("f32", ()), ("0xf32", (0,)), ("2x0xf32", (2, 0))])
def test_scalar_and_empty_programs(cpu, tensor, shape):
    x = np.full(shape, 3, np.float32)
    assert_same(cpu.compile(program(tensor))(x)[0], np.asarray(x + x))


@pytest.mark.parametrize("size", [8, 1 << 22])
def test_neither_direction_shares_memory(cpu, size):
    x = np.ones(size, np.float32)
    buffer = cpu.put(x)
    x[:] = 2
    np.asarray(buffer)[:] = 3
    assert (np.asarray(buffer) == 1).all()


def test_buffer_describes_itself(cpu):
    buffer = cpu.put([[1, 2, 3]], device=cpu.devices[2])
    assert (buffer.ndim, buffer.size, buffer.device) == (2, 3, cpu.devices[2])
    assert buffer.block_until_ready() is buffer
    assert buffer.is_ready()
    assert repr(buffer) == "<xlaplug.Buffer int64[1,3]: [[1, 2, 3]]>"
    assert np.asarray(buffer, np.float32).dtype == np.float32


@pytest.mark.parametrize(
    "value",
    [
        "text",
        None,
        [[1], [2, 3]],
        np.array(["a"]),
        np.array([object()]),
        np.zeros(2, "f4,f4"),
        np.zeros(2, "datetime64[s]"),
        np.zeros(2, np.longdouble),
    ],
)
def test_values_that_are_not_numeric_arrays_are_refused(cpu, value):
    with pytest.raises(errors.InvalidArgumentError):
        cpu.put(value)


@pytest.mark.parametrize("name", ["int1", "uint1", "float6_e2m3fn", "float6_e3m2fn"])
def test_a_dtype_newer_than_the_plugin(cpu, make_fake, name):
    if not hasattr(ml_dtypes, name):
        pytest.skip(f"ml_dtypes {ml_dtypes.__version__} has no {name}")
    x = np.zeros(3, dtype_named(name))
    with pytest.raises(errors.UnimplementedError, match=rf"{name} needs PJRT API .* 0\.81"):
        cpu.put(x)
    assert_same(xlaplug.create_client(make_fake(MINOR=120)).put(x), x)


def test_a_dtype_newer_than_ml_dtypes(monkeypatch):
    monkeypatch.delattr(ml_dtypes, "int1", raising=False)
    with pytest.raises(errors.FailedPreconditionError, match=r"no int1\. Upgrade it"):
        _ = ArrayType("int1", (2,)).dtype


def test_a_buffer_with_one_element_converts_to_a_python_number(cpu):
    assert [bool(cpu.put(x)) for x in (False, True, 0.0, [2])] == [False, True, False, True]
    assert (float(cpu.put(ml_dtypes.bfloat16(1.5))), int(cpu.put(7))) == (1.5, 7)
    with pytest.raises(errors.InvalidArgumentError, match="not one value"):
        bool(cpu.put([1, 2]))


def test_an_array_too_large_for_the_host(cpu):
    with pytest.raises(errors.ResourceExhaustedError, match="no memory"):
        cpu.put(np.broadcast_to(np.float32(1), (2**30, 2**30)))

"""The operations that JAX and PyTorch emit for a training step, in the forms that they emit.

A backend that refuses an operation as `UNIMPLEMENTED` gets `unsupported` for the rules that use it.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from xlaplug._programs.array_type import ArrayType
from xlaplug.conformance._harness import Array, Harness, make_program
from xlaplug.conformance._registry import rule

_RANDOM = np.random.default_rng(0)
_A, _B = _RANDOM.uniform(0.5, 2, (2, 37, 5)).astype(np.float32)
_ROWS = np.array([[36], [0], [7], [7]], np.int32)


def _small_integers(*shape: int) -> Array:
    """Return floats whose sums of products are exact, in any order and at any precision."""
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(np.float32)


def _scalar_region(operation: str, result: str = "f32") -> str:
    """Return a region that applies an operation to two float32 scalars, %x and %y."""
    return f"""{{ ^bb0(%x: tensor<f32>, %y: tensor<f32>):
        %z = stablehlo.{operation} %x, %y : (tensor<f32>, tensor<f32>) -> tensor<{result}>
        stablehlo.return %z : tensor<{result}> }}"""


def _operations(*names: str, operands: str = "%a, %b") -> str:
    return "\n".join(f"%{n} = stablehlo.{x} {operands} : $a" for n, x in enumerate(names))


@rule(1, "Adding, subtracting and multiplying float32 are correctly rounded.")
def arithmetic(h: Harness) -> None:
    h.expect_results(
        _operations("add", "subtract", "multiply"), [_A, _B], [_A + _B, _A - _B, _A * _B]
    )


@rule(2, "Elementary functions of float32 are within 1e-5.")
def functions(h: Harness) -> None:
    body = _operations("exponential", "log", "sqrt", "tanh", "sine", operands="%a")
    h.expect_results(body, [_A], [f(_A) for f in (np.exp, np.log, np.sqrt, np.tanh, np.sin)], 1e-5)


@rule(3, "Integers wrap around, and their division truncates.")
def integer_arithmetic(h: Harness) -> None:
    x, y = np.array([[2**31 - 1, -7, 7, 2**24 + 1], [2, 2, -2, 3]], np.int32)
    quotients = np.array([2**30 - 1, -3, -3, 5592405], np.int32)
    h.expect_results(_operations("add", "multiply", "divide"), [x, y], [x + y, x * y, quotients])


@rule(4, "64-bit integers and floats keep their precision.")
def wide_types(h: Harness) -> None:
    x, y = np.array([2**53 + 1, -(2**40)], np.int64), np.array([1 + 2**-40, 1 / 3])
    body = "%0 = stablehlo.add %a, %a : $a\n%1 = stablehlo.add %b, %b : $b"
    h.expect_results(body, [x, y], [x + x, y + y], 1e-14)


@rule(5, "NaN and infinity propagate through arithmetic and comparisons.")
def special_values(h: Harness) -> None:
    x = np.array([np.nan, np.inf, -np.inf, 1], np.float32)
    body = "%0 = stablehlo.add %a, %a : $a\n%1 = stablehlo.compare EQ, %a, %a : ($a, $a) -> $1"
    h.expect_results(body, [x], [x + x, ~np.isnan(x)], 1e-6)


@rule(6, "Converting a float to an integer truncates, and converting it to float16 rounds.")
def conversions(h: Harness) -> None:
    x = np.array([1.7, -1.7, 2049, 0.1], np.float32)
    body = "%0 = stablehlo.convert %a : ($a) -> $0\n%1 = stablehlo.convert %a : ($a) -> $1"
    h.expect_results(body, [x], [x.astype(np.int32), x.astype(np.float16)])


@rule(7, "A matrix product at the highest precision is within 1e-5.")
def matrix_product(h: Harness) -> None:
    body = """%0 = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0],
        precision = [HIGHEST, HIGHEST] : ($a, $b) -> $0"""
    h.expect_results(body, [_A, _B.T.copy()], [_A @ _B.T], 1e-5)


@rule(8, "A sum along an axis is within 1e-5.")
def reduction(h: Harness) -> None:
    body = """%zero = stablehlo.constant dense<0.0> : tensor<f32>
        %0 = stablehlo.reduce(%a init: %zero) applies stablehlo.add across dimensions = [0]
            : ($a, tensor<f32>) -> $0"""
    h.expect_results(body, [_A], [_A.sum(0)], 1e-5)


@rule(9, "Transposing, slicing and reversing move the right elements.")
def movement(h: Harness) -> None:
    body = """%0 = stablehlo.transpose %a, dims = [1, 0] : ($a) -> $0
        %1 = stablehlo.slice %a [3:9:2, 1:4] : ($a) -> $1
        %2 = stablehlo.reverse %a, dims = [1] : $a"""
    h.expect_results(body, [_A], [_A.T, _A[3:9:2, 1:4], _A[:, ::-1]])


@rule(10, "A while loop runs until its condition on the data is false.")
def loop(h: Harness) -> None:
    body = """%0, %1 = stablehlo.while(%i = %a, %n = %b) : $a, $b cond {
          %more = stablehlo.compare LT, %i, %n : ($a, $b) -> tensor<i1>
          stablehlo.return %more : tensor<i1>
        } do {
          %twice = stablehlo.add %i, %i : $a
          stablehlo.return %twice, %n : $a, $b
        }"""
    start, limit, end = (np.array(n, np.int32) for n in (3, 1000, 1536))
    h.expect_results(body, [start, limit], [end, limit])


@rule(11, "A matrix product follows its batch dimensions and its contracting dimensions.")
def batched_product(h: Harness) -> None:
    x, y = _small_integers(3, 3, 4, 5), _small_integers(3, 6, 3, 5)
    body = """%0 = stablehlo.dot_general %a, %b, batching_dims = [1, 0] x [0, 2],
        contracting_dims = [3] x [3] : ($a, $b) -> $0"""
    h.expect_results(body, [x, y], [np.einsum("hbqd,bkhd->bhqk", x, y)], 1e-5)


@rule(12, "Broadcasting adds axes and stretches those of size 1.")
def broadcasting(h: Harness) -> None:
    column, scalar = _A[:3, :1].copy(), np.array(2.5, np.float32)
    body = """%0 = stablehlo.broadcast_in_dim %a, dims = [1, 2] : ($a) -> $0
        %1 = stablehlo.broadcast_in_dim %b, dims = [] : ($b) -> $1"""
    outputs = [np.broadcast_to(column, (2, 3, 3)), np.broadcast_to(scalar, (4,))]
    h.expect_results(body, [column, scalar], outputs)


@rule(13, "Reshaping keeps the row-major order, also after a transpose.")
def reshaping(h: Harness) -> None:
    body = """%0 = stablehlo.reshape %a : ($a) -> $0
        %turned = stablehlo.transpose %a, dims = [1, 0] : ($a) -> $0
        %1 = stablehlo.reshape %turned : ($0) -> $1"""
    h.expect_results(body, [_A], [_A.reshape(5, 37), _A.T.ravel()])


@rule(14, "Selecting, clamping, minimum and maximum choose the right elements.")
def choosing(h: Harness) -> None:
    mask, high = _A > 1, _B + np.float32(0.25)
    body = (
        _operations("minimum", "maximum")
        + """
        %2 = stablehlo.select %c, %a, %b : $c, $a
        %3 = stablehlo.clamp %b, %a, %d : $a"""
    )
    outputs = [np.minimum(_A, _B), np.maximum(_A, _B), np.where(mask, _A, _B), _A.clip(_B, high)]
    h.expect_results(body, [_A, _B, mask, high], outputs)


@rule(15, "A gather takes rows, or an element of each row, and clamps its indices.")
def gathering(h: Harness) -> None:
    rows, columns = _ROWS + 1, (np.arange(37, dtype=np.int32) % 5).reshape(37, 1, 1)
    body = """%0 = "stablehlo.gather"(%a, %b) {slice_sizes = array<i64: 1, 5>,
          dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0],
            start_index_map = [0], index_vector_dim = 1>} : ($a, $b) -> $0
        %1 = "stablehlo.gather"(%a, %c) {slice_sizes = array<i64: 1, 1>,
          dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [1],
            operand_batching_dims = [0], start_indices_batching_dims = [0],
            start_index_map = [1], index_vector_dim = 2>} : ($a, $c) -> $1"""
    outputs = [_A.take(rows[:, 0], 0, mode="clip"), np.take_along_axis(_A, columns[:, 0], 1)]
    h.expect_results(body, [_A, rows, columns], outputs)


@rule(16, "A convolution follows its strides and its padding.")
def convolution(h: Harness) -> None:
    images, kernel = _small_integers(2, 7, 6, 3), _small_integers(3, 2, 3, 4)
    body = """%0 = stablehlo.convolution(%a, %b)
          dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f],
          window = {stride = [2, 1], pad = [[1, 1], [0, 1]]}
          {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : ($a, $b) -> $0"""
    padded = np.pad(images, [(0, 0), (1, 1), (0, 1), (0, 0)])
    windows = sliding_window_view(padded, (3, 2), (1, 2))[:, ::2]
    h.expect_results(
        body, [images, kernel], [np.einsum("bhwiyx,yxio->bhwo", windows, kernel)], 1e-3
    )


@rule(17, "A scatter adds every update, also at a repeated index.")
def scattering(h: Harness) -> None:
    table, updates = _small_integers(37, 5), _small_integers(4, 5)
    body = f"""%0 = "stablehlo.scatter"(%a, %b, %c) ({_scalar_region("add")}) {{
          scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1],
            inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>
        }} : ($a, $b, $c) -> $0"""
    wanted = table.copy()
    np.add.at(wanted, _ROWS[:, 0], updates)
    h.expect_results(body, [table, _ROWS, updates], [wanted], 1e-6)


@rule(18, "A dynamic slice is read and updated at its start, which is clamped.")
def dynamic_slices(h: Harness) -> None:
    row, column = np.array(9, np.int32), np.array(4, np.int32)
    body = """%0 = stablehlo.dynamic_slice %a, %c, %d, sizes = [2, 3] : ($a, $c, $d) -> $0
        %1 = stablehlo.dynamic_update_slice %b, %0, %c, %d : ($b, $0, $c, $d) -> $1"""
    updated = _B.copy()
    updated[9:11, 2:] = _A[9:11, 2:]
    h.expect_results(body, [_A, _B, row, column], [_A[9:11, 2:], updated])


@rule(19, "Concatenating, padding and iota put each element in its place.")
def building(h: Harness) -> None:
    body = """%0 = stablehlo.concatenate %a, %b, dim = 1 : ($a, $b) -> $0
        %seven = stablehlo.constant dense<7.0> : tensor<f32>
        %1 = stablehlo.pad %a, %seven, low = [1, 0], high = [0, 2], interior = [0, 1]
            : ($a, tensor<f32>) -> $1
        %2 = stablehlo.iota dim = 1 : $2"""
    padded = np.full((38, 11), 7, np.float32)
    padded[1:, :9:2] = _A
    counted = np.tile(np.arange(4, dtype=np.int32), (3, 1))
    h.expect_results(body, [_A, _B], [np.concatenate([_A, _B], 1), padded, counted])


@rule(20, "A reduction of two arrays finds each row's maximum and its index.")
def argmax(h: Harness) -> None:
    body = """%low = stablehlo.constant dense<0xFF800000> : tensor<f32>
        %zero = stablehlo.constant dense<0> : tensor<i32>
        %0, %1 = stablehlo.reduce(%a init: %low), (%b init: %zero) across dimensions = [1]
            : ($a, $b, tensor<f32>, tensor<i32>) -> ($0, $1)
          reducer(%x: tensor<f32>, %y: tensor<f32>) (%i: tensor<i32>, %j: tensor<i32>) {
            %first = stablehlo.compare GT, %x, %y : (tensor<f32>, tensor<f32>) -> tensor<i1>
            %value = stablehlo.select %first, %x, %y : tensor<i1>, tensor<f32>
            %index = stablehlo.select %first, %i, %j : tensor<i1>, tensor<i32>
            stablehlo.return %value, %index : tensor<f32>, tensor<i32>
          }"""
    columns = np.tile(np.arange(5, dtype=np.int32), (37, 1))
    h.expect_results(body, [_A, columns], [_A.max(1), _A.argmax(1).astype(np.int32)])


@rule(21, "Max pooling and its gradient follow their windows.")
def pooling(h: Harness) -> None:
    image, gradient = _A[:6, :4].copy(), _B[:3, :2].copy()
    window = "{window_dimensions = array<i64: 2, 2>, window_strides = array<i64: 2, 2>}"
    body = f"""%low = stablehlo.constant dense<0xFF800000> : tensor<f32>
        %zero = stablehlo.constant dense<0.0> : tensor<f32>
        %0 = "stablehlo.reduce_window"(%a, %low) ({_scalar_region("maximum")})
            {window} : ($a, tensor<f32>) -> $0
        %1 = "stablehlo.select_and_scatter"(%a, %b, %zero)
            ({_scalar_region("compare GE,", "i1")}, {_scalar_region("add")})
            {window} : ($a, $b, tensor<f32>) -> $1"""
    pooled = image.reshape(3, 2, 2, 2).max((1, 3))
    peaks, spread = (x.repeat(2, 0).repeat(2, 1) for x in (pooled, gradient))
    h.expect_results(body, [image, gradient], [pooled, spread * (image == peaks)])


@rule(22, "Sorting orders each row.")
def sorting(h: Harness) -> None:
    body = f"""%0 = "stablehlo.sort"(%a) ({_scalar_region("compare LT,", "i1")})
        {{dimension = 1 : i64, is_stable = true}} : ($a) -> $0"""
    h.expect_results(body, [_A], [np.sort(_A, 1)])


@rule(23, "The operations on bits that random numbers are made with are exact.")
def bits(h: Harness) -> None:
    x, y = _A.view(np.uint32) * np.uint32(2654435761), _B.view(np.uint32) % 31 + 1
    body = _operations("and", "or", "xor", "shift_left", "shift_right_logical", "remainder")
    body += "\n%6 = stablehlo.not %a : $a\n%7 = stablehlo.bitcast_convert %c : ($c) -> $7"
    outputs = [x & y, x | y, x ^ y, x << y, x >> y, x % y, ~x, _A.view(np.uint32)]
    h.expect_results(body, [x, y, _A], outputs)


@rule(24, "The functions in activations, normalizations and losses are within 1e-5.")
def more_functions(h: Harness) -> None:
    names = ("rsqrt", "logistic", "cosine", "log_plus_one", "exponential_minus_one")
    body = _operations(*names, operands="%a")
    body += "\n%5 = stablehlo.divide %a, %b : $a\n%6 = stablehlo.power %a, %b : $a"
    outputs = [1 / np.sqrt(_A), 1 / (1 + np.exp(-_A)), np.cos(_A), np.log1p(_A), np.expm1(_A)]
    h.expect_results(body, [_A, _B], [*outputs, _A / _B, _A**_B], 1e-5)


@rule(25, "Signs and rounding are exact.")
def rounding(h: Harness) -> None:
    x = np.array([-2.5, -1.25, 0.75, 1.5, 2.5, 7], np.float32)
    names = ("negate", "abs", "sign", "floor", "ceil", "round_nearest_even")
    outputs = [-x, abs(x), np.sign(x), np.floor(x), np.ceil(x), np.rint(x)]
    h.expect_results(_operations(*names, operands="%a"), [x], outputs)


@rule(26, "A program calls its own functions, and takes the branch that its data chooses.")
def calls_and_branches(h: Harness) -> None:
    body = """%0 = "stablehlo.case"(%b) ({ stablehlo.return %a : $a }, {
          %twice = func.call @twice(%a) : ($a) -> $a
          stablehlo.return %twice : $a
        }) : ($b) -> $0"""
    twice = make_program("%0 = stablehlo.add %a, %a : $a", [_A], [_A])
    code = make_program(body, [_A, np.array(0, np.int32)], [_A])
    loaded = h.compile(code + "\n" + twice.replace("@main", "private @twice"))
    for branch, wanted in enumerate((_A, _A + _A)):
        result = h.run(loaded, h.put(_A), h.put(np.array(branch, np.int32)))
        h.expect_value(result, wanted, f"The result of branch {branch}")


@rule(27, "A matrix product of bfloat16 can give float32, and converting to bfloat16 rounds.")
def mixed_precision(h: Harness) -> None:
    bfloat16, x = ArrayType("bfloat16", ()).dtype, _small_integers(8, 16) * 7
    body = """%0 = stablehlo.dot_general %a, %a, contracting_dims = [1] x [1] : ($a, $a) -> $0
        %1 = stablehlo.convert %b : ($b) -> $1"""
    h.expect_results(body, [x.astype(bfloat16), _A], [x @ x.T, _A.astype(bfloat16)], 1e-5)

import numpy as np

from xlaplug.conformance._harness import Harness
from xlaplug.conformance._registry import rule

_RANDOM = np.random.default_rng(0)
_A, _B = _RANDOM.uniform(0.5, 2, (2, 37, 5)).astype(np.float32)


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
    body = "%0 = stablehlo.dot %a, %b, precision = [HIGHEST, HIGHEST] : ($a, $b) -> $0"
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

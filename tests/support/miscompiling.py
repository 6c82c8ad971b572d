"""A plugin whose compiler has the defects that its create option `defects` names."""

import itertools
import os
import time
from functools import cache

import numpy as np
from jaxlib.mlir import ir

import xlaplug
from xlaplug import errors, sdk

DEFECTS = {}


def defect(*names):
    """Register a function that is called with each operation of those names."""

    def register(function):
        DEFECTS[function.__name__] = [f"stablehlo.{name}" for name in names], function
        return function

    return register


def _new(name, like, *operands, **attributes):
    types = [getattr(like, "type", like)]
    return ir.Operation.create(f"stablehlo.{name}", types, list(operands), attributes).result


def _full(like, number):
    element = like.type.element_type
    is_integer = isinstance(element, ir.IntegerType)
    scalar = (
        ir.IntegerAttr.get(element, number) if is_integer else ir.FloatAttr.get(element, number)
    )
    return _new("constant", like, value=ir.DenseElementsAttr.get_splat(like.type, scalar))


def _copy(operation):
    return operation.clone().operation.results[0]


def _as(name, operation):
    return _new(name, operation.result, *operation.operands)


def _scaled(operation, factor):
    return _new("multiply", operation.result, _copy(operation), _full(operation.result, factor))


def _element(operation):
    return str(operation.results[0].type.element_type)


def _producer(value):
    return value.owner.operation.name if isinstance(value, ir.OpResult) else None


def _direction(name):
    return ir.Attribute.parse(f"#stablehlo<comparison_direction {name}>")


def _compare(name, first, second):
    booleans = ir.RankedTensorType.get(first.type.shape, ir.IntegerType.get_signless(1))
    return _new("compare", booleans, first, second, comparison_direction=_direction(name))


@defect("sine")
def sine_is_cosine(operation):
    return _as("cosine", operation)


@defect("tanh")
def tanh_is_slightly_large(operation):
    return _scaled(operation, 1.00001)


@defect("tanh", "exponential", "logistic", "log", "divide")
def functions_round_otherwise(operation):
    """This is no fault: hardware differs by as much."""
    return _scaled(operation, 1 + 2**-22) if _element(operation) == "f32" else None


@defect("cosine")
def cosine_is_slightly_large(operation):
    return _scaled(operation, 1.0001)


@defect("dot_general")
def dot_has_reduced_precision(operation):
    integer = ir.IntegerType.get_signless(32)
    bits = {"exponent_bits": 8, "mantissa_bits": 10}
    bits = {name: ir.IntegerAttr.get(integer, count) for name, count in bits.items()}
    for index, operand in enumerate(list(operation.operands)):
        operation.operands[index] = _new("reduce_precision", operand, operand, **bits)


@defect("exponential")
def exponential_is_wrong_in_bfloat16(operation):
    return _scaled(operation, 1.05) if _element(operation) == "bf16" else None


@defect("subtract")
def subtract_is_swapped_for_odd_rows(operation):
    if operation.result.type.shape[-1:] == [7]:
        return _new("subtract", operation.result, *list(operation.operands)[::-1])
    return None


@defect("add")
def fused_tanh_and_add(operation):
    if "stablehlo.tanh" in map(_producer, operation.operands):
        return _as("subtract", operation)
    return None


@defect("maximum")
def maximum_is_minimum(operation):
    return _as("minimum", operation)


@defect("maximum")
def maximum_loses_nan(operation):
    first, second = operation.operands
    return _new("select", first, _compare("GT", first, second), first, second)


@defect("reverse")
def reverse_does_nothing(operation):
    return operation.operands[0]


@defect("iota")
def iota_starts_at_one(operation):
    return _new("add", operation.result, _copy(operation), _full(operation.result, 1))


@defect("negate")
def negate_subtracts_from_zero(operation):
    zero = _full(operation.result, 0)
    negated = _copy(operation)
    return _new("select", negated, _compare("EQ", negated, zero), zero, negated)


@defect("exponential")
def small_exponentials_are_zero(operation):
    (value,) = operation.operands
    is_small = _compare("LT", value, _full(value, -20))
    return _new("select", value, is_small, _full(value, 0), _copy(operation))


@defect("case")
def first_branch_is_always_taken(operation):
    operation.operands[0] = _full(operation.operands[0], 0)


@defect("constant")
def constants_are_rounded(operation):
    if _element(operation) == "f32" and operation.attributes["value"].is_splat:
        return _full(operation.result, round(operation.attributes["value"].get_splat_value().value))
    return None


@defect("shift_right_logical")
def shift_keeps_the_sign(operation):
    return _as("shift_right_arithmetic", operation)


@defect("multiply")
def integer_product_goes_through_float(operation):
    if _element(operation) == "i32":
        floats = ir.RankedTensorType.get(operation.result.type.shape, ir.F32Type.get())
        return _new("convert", operation.result, _new("convert", floats, _copy(operation)))
    return None


@defect("log")
def log_is_wrong_for_large_values(operation):
    (value,) = operation.operands
    is_large = _compare("GT", value, _full(value, 500))
    return _new("select", value, is_large, _scaled(operation, 2), _copy(operation))


@defect("while")
def loop_runs_once_more(operation):
    for inner in operation.regions[0].blocks[0].operations:
        if inner.operation.name == "stablehlo.compare":
            inner.attributes["comparison_direction"] = _direction("LE")


@defect("rng_bit_generator")
def random_bits_are_even(operation):
    bits = operation.results[1]
    with ir.InsertionPoint.after(operation):
        doubled = _new("add", bits, bits, bits)
    bits.replace_all_uses_except(doubled, doubled.owner.operation)


@defect("rng_bit_generator")
def random_state_is_ignored(operation):
    operation.operands[0] = _full(operation.operands[0], 7)


@defect("rng_bit_generator")
def random_state_stays(operation):
    operation.results[0].replace_all_uses_with(operation.operands[0])


@defect("reduce")
def sum_loses_its_last_rows(operation):
    terms = operation.operands[0]
    dimension = ir.IntegerAttr.get(ir.IntegerType.get_signless(64), 0)
    rows = _new("iota", terms, iota_dimension=dimension)
    is_kept = _compare("LT", rows, _full(rows, terms.type.shape[0] * 0.99))
    operation.operands[0] = _new("select", terms, is_kept, terms, _full(terms, 0))


@defect("exponential")
def masked_exponentials_leak(operation):
    (value,) = operation.operands
    if "complex" in _element(operation):
        return None
    is_masked = _compare("LT", value, _full(value, -1e4))
    return _new("select", value, is_masked, _full(value, 1e-3), _copy(operation))


@defect("compare")
def ties_are_not_greater_or_equal(operation):
    if operation.attributes["comparison_direction"] == _direction("GE"):
        operation.attributes["comparison_direction"] = _direction("GT")


@defect("select")
def half_select_takes_the_first(operation):
    return operation.operands[1] if _element(operation) == "f16" else None


@defect("all_reduce")
def all_reduce_does_nothing(operation):
    return operation.operands[0]


@defect("rsqrt")
def rsqrt_crashes(operation):
    os.abort()


@defect("add")
def tanh_and_add_are_refused_together(operation):
    if "stablehlo.tanh" in map(_producer, operation.operands):
        raise errors.UnimplementedError("There is no kernel for this fusion.")


@defect("ceil")
def ceil_has_a_bug(operation):
    raise KeyError("ceil")


@defect("floor")
def floor_hangs(operation):
    time.sleep(600)


@defect("atan2", "cbrt")
def atan2_and_cbrt_are_refused(operation):
    raise errors.UnimplementedError(f"There is no kernel for {operation.name}.")


def _backwards(array):
    return np.flip(array) if array.dtype == np.float16 else array


@cache
def _client():
    return xlaplug.create_client("cpu")


def _operations(root):
    for region in root.regions:
        for operation in [x.operation for block in region.blocks for x in block.operations]:
            yield from _operations(operation)
            yield operation


class Miscompiling(sdk.Backend):
    device_count = 4

    def _compile(self, program):
        module = program.module
        for name in self.options.get("defects", "").split(","):
            names, change = DEFECTS.get(name, ((), None))
            for operation in [x for x in _operations(module.operation) if x.name in names]:
                with module.context, operation.location, ir.InsertionPoint(operation):
                    if (value := change(operation)) is not None:
                        operation.results[0].replace_all_uses_with(value)
                        operation.erase()
        counts = {"replicas": program.replicas, "partitions": program.partitions}
        return _client().compile(module.operation.get_asm(), flags=program.flags, **counts)

    def compile(self, program):
        executable = self._compile(program)
        if "every_third_dot_is_wrong" in self.options.get("defects", "") and "dot" in program.text:
            runs = itertools.count()
            return lambda *arrays: [
                np.asarray(x) + np.float32(wrong)
                for wrong in [next(runs) % 3 == 0]
                for x in executable(*arrays)
            ]
        if "float16_is_read_backwards" in self.options.get("defects", ""):
            return lambda *arrays: [_backwards(np.asarray(x)) for x in executable(*arrays)]
        return lambda *arrays: [np.asarray(x) for x in executable(*arrays)]

    def compile_multi_device(self, program):
        executable = self._compile(program)
        is_lossy = "last_partition_is_lost" in self.options.get("defects", "")
        has_sum = is_lossy and "all-reduce" in executable.optimized_program()

        def run(*arguments):
            if has_sum:
                arguments = [[*x[:-1], np.zeros_like(x[-1])] for x in arguments]
            return [list(map(np.asarray, x)) for x in executable.run_per_device(*arguments)]

        return run


class MiscompilingPlugin(sdk.PythonPlugin):
    backend = Miscompiling
    can_be_default = False
    option_schema = (xlaplug.Option("defects", str, "The defects.", env="MISCOMPILING_DEFECTS"),)


def install(folder):
    """Make it the plugin `buggy` for processes that have this folder on their path."""
    metadata = folder / "buggy-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: buggy\nVersion: 1\n")
    entry = f"[xlaplug.plugins]\nbuggy = {__name__}:MiscompilingPlugin\n"
    (metadata / "entry_points.txt").write_text(entry)

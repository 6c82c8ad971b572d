import random

import jax
import numpy as np

from xlaplug._base import jaxlib_adapter
from xlaplug.conformance._operators import extra_cases
from xlaplug.conformance._operators.cases import Case, Program, sample
from xlaplug.conformance._operators.merging import merge

DTYPES = ("int8", "bfloat16", "float32")
GROUP = [Case(f"{x}_{i}", "group", x, None, i >= 25) for x in DTYPES for i in range(30)]


def test_a_sample_begins_with_a_case_that_has_elements_for_each_dtype():
    chosen = sample(GROUP, 0)
    assert chosen[0].dtype == "float32"
    assert {(x.dtype, x.has_elements) for x in chosen[:3]} == {(x, True) for x in DTYPES}
    assert len(set(chosen)) == len(chosen) == 3 + 90 // 8


def test_a_sample_depends_on_the_seed_alone():
    assert sample(random.Random(0).sample(GROUP, len(GROUP)), 0) == sample(GROUP, 0)
    assert sample(GROUP, 1) != sample(GROUP, 0)
    # Another process has other hashes of strings, so the names are written out.
    assert [x.name for x in sample(GROUP, 0)[:3]] == ["float32_27", "int8_26", "bfloat16_25"]


def test_merged_cases_keep_their_own_functions_and_inputs(cpu):
    def program(factor, value):
        def helper(x):
            return x * factor

        lowered = jax.jit(lambda x: (jax.jit(helper)(x), x)).lower(value)
        return Program("", jaxlib_adapter.to_bytecode(lowered.compiler_ir()), [value], 2, 0, set())

    code, arrays = merge([program(2, np.float32(5)), program(3, np.int8(7))])
    assert [np.asarray(x).item() for x in cpu.compile(code)(*arrays)] == [10, 5, 21, 7]


def test_the_extra_cases_have_inputs_that_show_a_fault():
    cases = {x.name: x for x in extra_cases.load()}
    (integers,) = cases["count_leading_zeros_xlaplug_uint8"].lower(0)[1]
    assert {int(x).bit_length() for x in integers.flat} == set(range(9))
    (floats,) = cases["round_xlaplug_float32"].lower(0)[1]
    assert {0.5, 1.5} <= set((np.abs(floats) % 2).flat)

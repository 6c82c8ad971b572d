"""Programs and collectives give JAX's answers on NaN, infinities, zeros, subnormals and extremes.

With JAX on the same library, only the way of compiling differs, so the values must be equal.
jaxlib's own CPU backend is another release of XLA, which rounds and treats subnormals differently.
"""

import pytest

from support.processes import output_of_support

DTYPES = ["float32", "float64", "float16", "bfloat16", "int8", "uint32", "int64"]


@pytest.mark.parametrize("dtype", DTYPES)
def test_programs_and_collectives(dtype):
    printed = output_of_support(
        "from support.same_as_jax import compare",
        f"print(*compare({dtype!r}))",
        JAX_PLATFORMS="cpu,same",
    )
    assert printed.split() == ["56" if "float" in dtype else "40", "8"]

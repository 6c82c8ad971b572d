import jax.numpy as jnp
import numpy as np

from support.comparing import named, normal, with_defects


def test_a_program_with_a_complex_constant_is_narrowed():
    def function(x):
        return jnp.sin(x) * np.array([1 + 2j, np.nan, 3j], np.complex64)

    assert named(with_defects("sine_is_cosine", function, normal(3))) == ["sine"]

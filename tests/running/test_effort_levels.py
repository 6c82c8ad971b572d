"""jaxlib reads the compile options back, and JAX's own are the reference."""

import numpy as np
import pytest
from jax._src.compiler import get_compile_options
from jaxlib.xla_client import CompileOptions

from support.programs import DOUBLE
from xlaplug import errors
from xlaplug._programs.compile_options import Spread, serialize


def levels(options):
    build = options.executable_build_options
    return build.optimization_level, build.memory_fitting_level


def sent(flags):
    return CompileOptions.ParseFromString(serialize(Spread(), (), flags))


def test_the_defaults_are_jaxs():
    assert levels(sent({})) == levels(get_compile_options(1, 1)) == (0, 29)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"optimization_level": "O1"}, (19, 29)),
        ({"optimization_level": " o0", "memory_fitting_level": "O3"}, (9, 39)),
        ({"memory_fitting_level": "unknown"}, (0, 0)),
    ],
)
def test_levels_among_the_flags(cpu, flags, expected):
    assert levels(sent(flags)) == expected
    loaded = cpu.load(cpu.compile(DOUBLE, flags=flags).serialize())
    assert np.asarray(loaded(np.ones(8, np.float32))[0]).tolist() == [2] * 8


@pytest.mark.parametrize("value", ["O4", 0, 2, True])
def test_a_level_that_does_not_exist(cpu, value):
    with pytest.raises(errors.InvalidArgumentError, match=r"optimization_level is .* O0, O1"):
        cpu.compile(DOUBLE, flags={"optimization_level": value})

"""A program that XLA has optimized compiles again, unless its answer would be wrong."""

import jax
import numpy as np
import pytest

from support.program_forms import hlo_text, proto
from xlaplug import errors
from xlaplug._programs import hlo


class TestOptimizedPrograms:
    @pytest.mark.parametrize("header", ["is_scheduled=true, ", ""])
    @pytest.mark.parametrize(
        "function",
        [
            lambda x: x.T + 1,
            lambda x: x.reshape(3, 2),
            lambda x: jax.nn.softmax(x, axis=0),
            lambda x: jax.numpy.sort(-x, axis=0),
            lambda x: jax.lax.scan(lambda total, row: (total + row, total), x[0], x)[1],
            lambda x: x.at[:, np.array([2, 0])].add(1),
        ],
    )
    def test_they_compile_again(self, cpu, function, header):
        x = np.arange(6, dtype=np.float32).reshape(2, 3)
        compiled = jax.jit(function).lower(x).compile()
        text = compiled.as_text().replace("is_scheduled=true, ", header)
        (y,) = cpu.compile(hlo.from_own_text(text.encode()))(x)
        np.testing.assert_allclose(y, compiled(x), rtol=1e-6)

    def test_a_bitcast_that_transposes(self, cpu):
        body = """a = f32[2,2]{1,0} reshape(x) b = f32[2,2]{0,1} bitcast(a)
            ROOT y = f32[2,2]{1,0} copy(b)"""
        (y,) = cpu.compile(proto(body))(np.arange(4, dtype="f"))
        assert np.asarray(y).tolist() == [[0, 2], [1, 3]]

    @pytest.mark.parametrize("shape", ["f32[2,2]{1,0:T(2,1)}", "u8[16]{0}", "f32[2]{0}"])
    def test_a_bitcast_that_changes_the_tiles_or_the_count(self, cpu, shape):
        with pytest.raises(errors.UnimplementedError, match=r"depends on layouts.*before_opt"):
            cpu.compile(proto(f"ROOT y = {shape} bitcast(x)"))

    def test_a_partitioned_program(self, cpu):
        text = hlo_text("ROOT y = f32[4] negate(x), sharding={devices=[2]<=[2]}")
        optimized = cpu.compile(hlo.from_own_text(text.encode()), partitions=2).optimized_program()
        with pytest.raises(errors.UnimplementedError, match="partitioned again"):
            cpu.compile(optimized, partitions=2)

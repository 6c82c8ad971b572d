"""Constants that a plugin would answer wrongly for, and their valid neighbours."""

import numpy as np
import pytest

import xlaplug
from support.program_forms import X, bytecode, hlo_text, in_any_form, proto
from support.programs import program
from xlaplug import errors
from xlaplug._programs.protobuf import field


class TestOmittedConstants:
    @pytest.mark.parametrize(
        "constant",
        [
            "f32[4]{0} constant({...})",
            "f32[4] constant({ 1, /* = */ ... })",
            "f32[<=4] constant ({\n...})",
            "(f32[], f32[4]) constant((1, {...}))",
        ],
    )
    def test_in_hlo_text(self, cpu, constant):
        with pytest.raises(errors.InvalidArgumentError, match=r"%table .*xla_dump_large_constants"):
            cpu.compile(hlo_text(f"ROOT %table = {constant}"))

    def test_dots_elsewhere_are_harmless(self, cpu):
        body = """// c = f32[4] constant({...})
            c = f32[4] constant({1, 1, /* ... */ 1, 1}), metadata={op_name="\\" constant({...})"}
            ROOT y...z = f32[4] add(x, c)"""
        np.testing.assert_array_equal(cpu.compile(hlo_text(body))(X)[0], X + 1)

    def test_in_a_proto(self, cpu):
        whole = proto("ROOT table = f32[] constant(7)")
        start = whole.rindex(field(2, "constant"))
        # The literal is field 8. As field 4, which is reserved, it is skipped.
        without = whole[:start] + whole[start:].replace(b"\x42", b"\x22", 1)
        assert float(cpu.compile(whole)(X)[0]) == 7
        with pytest.raises(errors.InvalidArgumentError, match="constant %table were left out"):
            cpu.compile(without)

    @pytest.mark.parametrize(
        ("form", "name"), [(str, "__elided__"), (bytecode, "__elided__"), (str, "weights")]
    )
    def test_in_mlir(self, cpu, form, name):
        text = program("4xf32", f"%0 = stablehlo.constant dense_resource<{name}> : TYPE")
        with pytest.raises(errors.InvalidArgumentError, match=r"constant on line 2 .*elements_lim"):
            cpu.compile(form(text))

    def test_a_complex_constant_has_its_data(self, cpu):
        body = "%0 = stablehlo.constant dense<(1.0, 2.0)> : TYPE"
        # With a donation, the program is parsed, and the word makes xlaplug read its constants.
        code = program("complex<f32>", body) + "\n// dense_resource"
        assert np.asarray(cpu.compile(code, donate=[0])(np.complex64(0))[0]) == 1 + 2j

    def test_a_resource_with_data_reaches_the_plugin(self, cpu):
        text = program("f32", "%0 = stablehlo.constant dense_resource<w> : TYPE")
        text += '{-# dialect_resources: { builtin: { w: "0x040000000000803F" } } #-}'
        with pytest.raises(xlaplug.Error, match="reads a constant only as dense"):
            cpu.compile(text)


class TestConstantSizes:
    @pytest.mark.parametrize("size", [-1, 0, 4, 5])
    @pytest.mark.parametrize(
        "resize",
        [
            "set-dimension-size(x, n), dimensions={0}",
            "dynamic-reshape(x, n)",
            'custom-call(x, n), custom_call_target="SliceToDynamic"',
        ],
    )
    def test_in_hlo(self, cpu, resize, size):
        code = proto(f"n = s32[] constant({size}) ROOT y = f32[<=4] {resize}")
        if 0 <= size <= 4:
            (y,) = cpu.compile(code)(np.arange(4, dtype="f"))
            assert np.asarray(y).tolist() == [*range(size)]
        else:
            with pytest.raises(errors.InvalidArgumentError, match=f"size {size}, .* bound is 4"):
                cpu.compile(code)

    @in_any_form
    def test_in_stablehlo(self, cpu, form):
        text = """!T = tensor<2x?xf32, #stablehlo.bounds<?, 4>>
            func.func @main(%x: tensor<2x4xf32>) -> tensor<i32> {
              %n = stablehlo.constant dense<SIZE> : tensor<i32>
              %y = stablehlo.set_dimension_size %x, %n, dim = 1
                : (tensor<2x4xf32>, tensor<i32>) -> !T
              %0 = stablehlo.get_dimension_size %y, dim = 1 : (!T) -> tensor<i32>
              return %0 : tensor<i32> }"""
        assert int(cpu.compile(form(text.replace("SIZE", "3")))(np.ones((2, 4), "f"))[0]) == 3
        with pytest.raises(errors.InvalidArgumentError, match=r"dimension 1 the size 5, .* is 4"):
            cpu.compile(form(text.replace("SIZE", "5")))

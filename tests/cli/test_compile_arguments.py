import pytest
import typer

import xlaplug
from support.programs import DOUBLE
from xlaplug._commands.compile import compile_file
from xlaplug_cli.arguments import parameter_numbers


def test_donate_takes_a_list():
    typed = ("1", "0,1", "0, 2,", "0 1", "(0, 1)")
    assert list(map(parameter_numbers, typed)) == [[1], [0, 1], [0, 2], [0, 1], [0, 1]]
    for wrong in ("-1", "0-2", "x", "1.5"):
        with pytest.raises(typer.BadParameter, match="Count from 0"):
            parameter_numbers(wrong)


def test_a_flag_is_a_bool_where_the_plugin_says_so(cpu, tmp_path):
    def compiled_with(flags):
        (source := tmp_path / "a.mlir").write_text(DOUBLE)
        saved = tmp_path / "a.bin"
        compile_file({}.update, "cpu", [], str(source), None, {"flags": flags}, str(saved))
        return cpu.load(saved)._manifest.flags

    typed = {
        "xla_cpu_enable_fast_math": "1",
        "--xla_cpu_enable_fast_min_max": "off",
        "xla_backend_optimization_level": "1",
    }
    assert list(compiled_with(typed).values()) == [True, False, "1"]
    with pytest.raises(xlaplug.Error, match="'2' is not a valid bool"):
        compiled_with({"xla_cpu_enable_fast_math": "2"})

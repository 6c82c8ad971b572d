from pathlib import Path

import jax
import ml_dtypes
import numpy as np
import pytest

import transformer
from support.command_line import call_cli, call_cli_without_child
from support.processes import document_of, run_cli
from support.programs import DOUBLE, program


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("double.mlir").write_text(DOUBLE)
    np.save("x.npy", np.arange(8, dtype=np.float32))


def test_a_transformer_block_gives_jaxs_answer():
    function, inputs = jax.jit(transformer.block), transformer.inputs()
    Path("block.mlir").write_text(function.lower(*inputs).as_text())
    names = [f"input {index}.npy" for index in range(len(inputs))]
    for name, array in zip(names, inputs, strict=True):
        np.save(name, array)
    result = call_cli_without_child("run", "block.mlir", *names, "--output", "new/folder")
    assert result.returncode == 0, result.stderr
    for index, expected in enumerate(function(*inputs)):
        saved = np.load(f"new/folder/output_{index}.npy")
        np.testing.assert_allclose(saved, expected, rtol=1e-4, atol=1e-4)


def test_prints_the_result():
    result = run_cli("run", "double.mlir", "x.npy", "--plugin", "CPU", "-o", "cpu_device_count=1")
    assert result.stdout == "output 0: float32[8]\n[ 0.  2.  4.  6.  8. 10. 12. 14.]\n"
    assert result.stderr == ""


@pytest.mark.parametrize(
    ("tensor", "x", "expected"),
    [
        ("3xf32", np.array([1, np.nan, -np.inf], ">f4"), [2, "NaN", "-Infinity"]),
        ("complex<f32>", np.complex64(1 + 2j), [2, 4]),
        ("2xbf16", np.array([1.5, -2], ml_dtypes.bfloat16), [3, -4]),
        ("2xf8E5M2", np.array([1.5, -2], ml_dtypes.float8_e5m2), [3, -4]),
        ("2xi4", np.array([3, -2], ml_dtypes.int4), [6, -4]),
    ],
)
def test_json_and_files_of_unusual_types(tensor, x, expected):
    Path("p.mlir").write_text(program(tensor))
    np.save("in.npy", x)
    (output,) = document_of(call_cli_without_child("run", "p.mlir", "in.npy", "--json"))["outputs"]
    assert output == {"dtype": x.dtype.name, "shape": list(x.shape), "values": expected}
    assert call_cli_without_child("run", "p.mlir", "in.npy", "--output", "out.npy").returncode == 0
    assert np.load("out.npy").tobytes() == np.asarray(x + x).tobytes()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.mlir"], "Cannot read the program absent.mlir"),
        (["x.npy", "double.mlir"], "Name the program first"),
        (["double.mlir"], "takes 1 argument"),
        (["double.mlir", "absent.npy"], "absent.npy: No such file"),
        (["double.mlir", "double.mlir"], "not an .npy, .npz or safetensors file"),
        (["double.mlir", "many.npz"], "arr_0 in many.npz, is float64[8]"),
        (["double.mlir", "cut.npy"], "cut.npy"),
        (["double.mlir", "pickled.npy"], "array of numbers"),
        (["double.mlir", "ints.npy"], "Argument 0, ints.npy, is int32[2,4]"),
        (["double.mlir", "bf16.npy"], "raw 2-byte values"),
        (["double.mlir", "x.npy", "x.npy"], "keep_unused=True"),
        (["double.mlir", "x.npy", "--output", "/dev/null"], "Name a folder"),
        (["double.mlir", "x.npy", "--plugin", "nope"], "No plugin is called"),
        (["double.mlir", "x.npy", "--output", "double.mlir"], "Cannot write the results"),
    ],
)
def test_bad_input(arguments, message):
    np.savez("many.npz", np.ones(8))
    np.save("ints.npy", np.ones((2, 4), np.int32))
    np.save("bf16.npy", np.ones(8, ml_dtypes.bfloat16))
    np.save("pickled.npy", np.array([{}]))
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-4])
    result = call_cli_without_child("run", *arguments)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("error: ")
    assert message in result.stderr
    assert Path("double.mlir").read_text() == DOUBLE


def test_a_crash_is_an_error_document(fake):
    fault = "PJRT_LoadedExecutable_Execute:abort"
    result = run_cli(
        "run", "double.mlir", "x.npy", "--plugin", fake, "--json", FAKE_PJRT_FAULT=fault
    )
    error = document_of(result)["error"]
    assert (result.returncode, error["type"], error["code"]) == (1, "AbortedError", 10)
    assert "SIGABRT" in error["summary"]
    assert "--verbose" in error["hint"]
    assert error["message"].split() == [*error["summary"].split(), *error["hint"].split()]


def test_the_warning_about_a_skipped_accelerator_is_shown(machine):
    machine.tpus(4)
    result = call_cli("run", "double.mlir", "x.npy", TPU_LIBRARY_PATH="/absent.so")
    assert (result.returncode, result.stderr[:27]) == (0, "warning: Using cpu, not tpu")


def test_files_keep_their_order_and_a_wrong_order_gives_a_warning():
    numbers = range(12)
    values, types = ", ".join(f"%x{n}" for n in numbers), ", ".join(["tensor<i64>"] * 12)
    parameters = ", ".join(f"%x{n}: tensor<i64>" for n in numbers)
    Path("same.mlir").write_text(
        f"func.func @main({parameters}) -> ({types}) {{ return {values} : {types} }}"
    )
    names = [f"w_{n}.npy" for n in numbers]
    for n in numbers:
        np.save(names[n], n)

    assert call_cli_without_child("run", "same.mlir", *names, "--output", "out").stderr == ""
    assert [np.load(path) for path in sorted(Path("out").iterdir())] == list(numbers)
    assert (
        "w_11.npy is passed before w_2.npy"
        in call_cli_without_child("run", "same.mlir", *sorted(names)).stderr
    )
    later = call_cli_without_child("run", "double.mlir", "x.npy", "--output", "out")
    assert "output_00.npy is not from this run" in later.stderr

"""`xlaplug diff` as a user types it."""

import json
import re
import stat
import sys
from pathlib import Path

import numpy as np
import pytest

from support.command_line import call_cli
from support.manual import ROOT, blocks_of
from support.processes import run_cli
from xlaplug import errors, testing

pytestmark = pytest.mark.usefixtures("buggy")

SINE = """\
func.func @main(%x: tensor<6xf32>) -> tensor<6xf32> {
  %0 = stablehlo.abs %x : tensor<6xf32>
  %1 = stablehlo.sine %0 : tensor<6xf32>
  %2 = stablehlo.tanh %1 : tensor<6xf32>
  return %2 : tensor<6xf32>
}
"""
HLO = """\
HloModule m
ENTRY e {
  x = bf16[6] parameter(0)
  a = bf16[6] abs(x)
  ROOT s = bf16[6] sine(a)
}
"""


def diff(*arguments, status, defects=""):
    result = call_cli("diff", *arguments, "--json", MISCOMPILING_DEFECTS=defects)
    assert result.returncode == status, result.stdout + result.stderr
    return json.loads(result.stdout)


def record(*command, **variables):
    result = run_cli("trace", "--record", "rec", "--", *command, **variables)
    assert result.returncode == 0, result.stderr


def test_from_a_training_script_to_the_line_at_fault():
    script, defects = ROOT / "docs/examples/rnn.py", "tanh_is_slightly_large"
    record(sys.executable, script)
    honest = call_cli("diff", "rec", "--plugin", "cpu")
    assert (honest.returncode, "All agree" in honest.stdout) == (0, True)
    assert not Path("xlaplug-diff").exists()

    shown = call_cli(
        "diff", "rec", "--plugin", "buggy", "--html", "page.html", MISCOMPILING_DEFECTS=defects
    )
    assert shown.returncode == 1
    text = shown.stdout.replace("buggy", "acme")
    for folder in ROOT, Path.cwd():
        text = text.replace(f"{folder}/", "/home/me/xlaplug/")
    (documented,) = [x for x in blocks_of("write-a-plugin", "text") if "is wrong" in x.text]
    for line in documented.text.splitlines():
        # The digits depend on the processor.
        assert line in text or line.startswith(("  It gave", "..."))
    assert "rnn.py:10" in Path("page.html").read_text()

    folder = Path("xlaplug-diff/tanh-1")
    x, expected = (np.load(folder / f"{name}_0.npy") for name in ("input", "expected"))
    np.testing.assert_allclose(expected, np.tanh(x), rtol=1e-6)
    assert stat.S_IMODE((folder / "input_0.npy").stat().st_mode) == 0o600
    for arguments in ([folder], [folder / "program.mlir", folder / "input_0.npy"]):
        ran = json.loads(call_cli("run", *arguments, "--json").stdout)
        np.testing.assert_allclose(ran["outputs"][0]["values"], expected, rtol=1e-6)
    assert str(folder) in diff("xlaplug-diff", status=1)["error"]["hint"]
    (again,) = diff(folder, "--plugin", "buggy", status=1, defects=defects)["culprits"]
    assert (again["operation"], Path(again["reproducer"]).name) == ("stablehlo.tanh", "tanh-2")
    assert diff(folder, "--plugin", "buggy", status=0)["agree"] is True


def test_an_error_in_the_recorded_run_does_not_hide_a_later_fault():
    Path("two.py").write_text(
        "import jax, jax.numpy as jnp, numpy as np\n"
        "y = jax.jit(lambda x: jnp.log(jnp.maximum(x, 1)))(-np.arange(1, 5, dtype='f4'))\n"
        "assert np.isnan(jax.jit(jnp.sin)(y)).all()\n"
    )
    defects = "maximum_is_minimum,sine_is_cosine"
    record(sys.executable, "two.py", JAX_PLATFORMS="buggy", MISCOMPILING_DEFECTS=defects)
    report = diff("rec", "--plugin", "buggy", status=1, defects=defects)
    found = [(x["operation"], x["location"][-8:]) for x in report["culprits"]]
    assert found == [("stablehlo.maximum", "two.py:2"), ("stablehlo.sine", "two.py:3")]


def test_a_compile_that_crashed_while_it_was_recorded():
    Path("crash.py").write_text(
        "import jax, numpy as np\njax.jit(lambda x: jax.lax.rsqrt(x * x))(np.ones(3, 'f4'))\n"
    )
    variables = {"JAX_PLATFORMS": "buggy", "MISCOMPILING_DEFECTS": "rsqrt_crashes"}
    assert run_cli(
        "trace", "--record", "rec", "--", sys.executable, "crash.py", **variables
    ).returncode
    (culprit,) = diff("rec", "--plugin", "buggy", status=1, defects="rsqrt_crashes")["culprits"]
    assert (culprit["operation"], culprit["kind"]) == ("stablehlo.rsqrt", "crash")


def test_a_recorded_job():
    launch = [sys.executable, "-m", "xlaplug_cli", "launch", "-n", "2", "--plugin", "jaxlib", "--"]
    script = ROOT / "docs/examples/train.py"
    result = run_cli(
        "trace", "--record", "rec", "--record-calls", "1-12", "--", *launch, sys.executable, script
    )
    assert result.returncode == 0, result.stderr
    honest = diff("rec", "--plugin", "cpu", status=0)
    assert (honest["calls"]["compared"] >= 12, honest["complete"]) == (True, False)
    defects = "dot_has_reduced_precision"
    report = diff("rec", "--plugin", "buggy", status=1, defects=defects)
    assert {x["operation"] for x in report["culprits"]} == {"stablehlo.dot_general"}


@pytest.mark.parametrize(("text", "location"), [(SINE, "my model.txt:3"), (HLO, None)])
def test_a_file_with_generated_inputs(text, location):
    Path("my model.txt").write_text(text.replace("\n", "\r\n"), encoding="utf-16")
    report = diff("my model.txt", "--plugin", "buggy", status=1, defects="sine_is_cosine")
    (culprit,) = report["culprits"]
    assert (culprit["operation"], culprit["location"]) == ("stablehlo.sine", location)
    assert call_cli("run", culprit["reproducer"]).returncode == 0


@pytest.mark.parametrize(
    ("flags", "defects", "culprits"),
    [
        (["--rtol", "1e-4"], "tanh_is_slightly_large", []),
        (["--atol", "1e-4"], "tanh_is_slightly_large", []),
        (["--rtol", "1e-6"], "tanh_is_slightly_large", ["stablehlo.tanh"]),
        (["--rtol", "1e-4"], "tanh_is_slightly_large,sine_is_cosine", ["stablehlo.sine"]),
    ],
)
def test_tolerances(flags, defects, culprits):
    Path("p.mlir").write_text(SINE)
    report = diff("p.mlir", "--plugin", "buggy", *flags, status=bool(culprits), defects=defects)
    assert [x["operation"] for x in report["culprits"]] == culprits


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["absent.mlir"], "absent.mlir"),
        (["."], "neither a recording nor a reproducer"),
        (["p.mlir", "x.npy"], "x.npy, is float64[6] but the program takes float32[6]"),
        (["p.mlir", "x.npy", "x.npy"], "takes 1 argument(s) but got 2"),
        (["trace.json"], "xlaplug trace --record FOLDER"),
        (["dynamic.mlir"], "without a fixed shape"),
        (["bad.mlir"], "cannot read the program"),
        (["p.mlir", "--plugin", "acne"], "acne"),
        (["p.mlir", "--reference", "acne"], "acne"),
        (["p.mlir", "--flag", "xla_no_such_flag=1"], "xla_no_such_flag"),
        (["p.mlir", "--reference-flag", "xla_no_such_flag=1"], "xla_no_such_flag"),
        (["p.mlir", "--html", "p.mlir"], "a file that the command reads"),
    ],
)
def test_mistakes(arguments, words):
    Path("p.mlir").write_text(SINE)
    Path("bad.mlir").write_text(SINE.replace("%1 :", "%7 :"))
    Path("dynamic.mlir").write_text(SINE.replace("<6x", "<?x"))
    Path("trace.json").write_text("{}")
    np.save("x.npy", np.ones(6))
    assert words in diff(*arguments, status=1)["error"]["message"]
    assert Path("p.mlir").read_text() == SINE


@pytest.mark.parametrize("value", ["-1", "nan", "inf"])
def test_a_wrong_tolerance_is_wrong_usage(value):
    assert call_cli("diff", "p.mlir", "--rtol", value).returncode == 2


def test_a_culprit_is_reported_although_its_reproducer_cannot_be_written():
    Path("p.mlir").write_text(SINE)
    arguments = ["p.mlir", "--plugin", "buggy", "--output", "p.mlir"]
    report = diff(*arguments, status=1, defects="sine_is_cosine")
    assert report["culprits"][0]["reproducer"] is None
    assert any("Cannot write the reproducer" in note for note in report["notes"])


def test_a_reproducer_of_a_newer_format_or_with_flags_that_write_files():
    (folder := Path("case")).mkdir()
    (folder / "program.mlir").write_text(SINE)
    np.save(folder / "input_0.npy", np.ones(6, np.float32))
    flags = {"xla_dump_to": "dump"}
    manifest = {"format": 1, "inputs": ["input_0.npy"], "flags": flags, "plugin_flags": flags}
    (folder / "reproducer.json").write_text(json.dumps(manifest))
    assert call_cli("run", folder).returncode == 0
    assert not Path("dump").exists()
    (folder / "reproducer.json").write_text(json.dumps(manifest | {"format": 2}))
    with pytest.raises(errors.FailedPreconditionError, match="format 2"):
        testing.diff(folder, plugin="cpu")


def test_the_assertion_names_the_culprit():
    with pytest.raises(AssertionError, match=re.escape("stablehlo.sine is wrong for float32")):
        testing.assert_agrees(
            SINE, [1, 2, 3, 4, 5, 6], plugin="buggy", options="defects=sine_is_cosine"
        )
    assert not Path("xlaplug-diff").exists()

"""Python errors in a framework's import are followed to a package, a file or a variable."""

import os

import pytest

from doctor.stand_ins import jax, module
from support.machine import write

NUMPY_1_WARNING = """
import sys, traceback
print("A module that was compiled using NumPy 1.x cannot be run in", file=sys.stderr)
print("Traceback (most recent call last):", file=sys.stderr, end="")
traceback.print_stack()
print("AttributeError: _ARRAY_API not found", file=sys.stderr)
"""


@pytest.mark.parametrize(
    ("provider", "version", "use", "words", "wanted"),
    [
        ("ml_dtypes", "0.3.1", "float8_e4m3b11", "removed in 0.3", "ml-dtypes<0.3"),
        ("ml_dtypes", "0.4.0", "float8_e3m4", "added in 0.5", "ml-dtypes>=0.5"),
        ("numpy", "2.0.0", "unheard_of", "written for another release", "--upgrade jax numpy"),
    ],
)
def test_a_name_that_a_dependency_lacks(env, provider, version, use, words, wanted):
    jax(env, f"import {provider}; {provider}.{use}")
    module(env, provider, version)
    finding = env.examine().only("jax-import-failed", f"jax 0.10.2 uses {provider}.{use}", words)
    assert wanted in finding.command
    assert set(finding._about) == {"jax", provider.replace("_", "-")}


def test_a_submodule_that_breaks_after_the_import(env):
    jax(env, "", "0.4.23")
    write(env.site / "jax/scipy/linalg.py", "from scipy.linalg import tril")
    module(env, "scipy", "1.13.0", files=["scipy/linalg.py"])
    assert "scipy<1.13" in env.examine().only("jax-failed", "import jax.scipy.linalg").command


def test_a_computation_runs_on_the_cpu_too(env):
    jax(env, "numpy = types.SimpleNamespace(arange=lambda size: 1 / 0)")
    finding = env.examine().only("jax-failed", "its first computation", "ZeroDivisionError")
    assert finding.fix.startswith("The cause is not known. It stopped in")
    assert ("(jax 0.10.2)" in finding.fix, finding.command) == (True, "")


@pytest.mark.parametrize(("name", "wanted"), [("yaml", "pyyaml"), ("private_tool", None)])
def test_a_missing_module_gets_a_command_only_if_its_package_is_known(env, name, wanted):
    jax(env, f"import {name}")
    finding = env.examine().only("jax-import-failed", f"imports {name}")
    assert wanted in finding.command if wanted else not finding.command


def test_the_module_that_was_built_for_numpy_1_is_named(env):
    jax(env, "import ml_dtypes; raise ImportError('numpy.core.multiarray failed to import')")
    module(env, "ml_dtypes", "0.2.0", NUMPY_1_WARNING)
    env.package("numpy", "2.1.0")
    finding = env.examine().only("jax-import-failed", "ml-dtypes 0.2.0 was built for NumPy 1")
    assert "--upgrade ml-dtypes" in finding.command


def test_a_warning_of_numpy_is_not_blamed_for_a_missing_module(env):
    jax(env, f"{NUMPY_1_WARNING}\nimport pkg_resources", "0.4.23")
    env.package("numpy", "2.0.0")
    report = env.examine()
    assert report.faults == ["jax-import-failed", "numpy-mismatch"]
    assert "setuptools<81" in report["jax-import-failed"].command


def test_an_import_that_survives_the_wrong_numpy(env):
    jax(env, NUMPY_1_WARNING, "0.4.23")
    env.package("numpy", "2.0.0")
    assert "numpy<2" in env.examine().only("numpy-mismatch", "jaxlib 0.4.23").command


@pytest.mark.parametrize(
    ("version", "wanted"), [("0.4.23", "ml-dtypes<0.7"), ("0.5.0", "numpy>=2")]
)
def test_a_module_that_was_built_for_a_later_numpy(env, version, wanted):
    jax(env, "import ml_dtypes", version)
    error = "raise RuntimeError('module was compiled against NumPy C-API version 0x12')"
    module(env, "ml_dtypes", "0.7", error)
    env.package("numpy", "1.26.4")
    assert wanted in env.examine().only("jax-import-failed", "ml-dtypes 0.7 was built").command


@pytest.mark.parametrize(
    ("error", "wanted"),
    [
        ("Descriptors cannot not be created directly.", "protobuf<3.21"),
        ("incompatible versions: gencode 6.31.1 runtime 4.25.0.", "protobuf>=6.31.1"),
    ],
)
def test_code_that_was_generated_for_another_protobuf(env, error, wanted):
    jax(env, f"raise TypeError({error!r})")
    env.package("protobuf", "4.25.0")
    assert wanted in env.examine().only("jax-import-failed", "protobuf 4.25.0").command


def test_a_folder_on_the_python_path_hides_a_dependency(env, tmp_path):
    jax(env, "import scipy; scipy.linalg")
    module(env, "scipy", "1.13.0", "linalg = None")
    os.environ["PYTHONPATH"] = str(write(tmp_path / "work/scipy/__init__.py").parents[1])
    env.cure(env.examine().only("jax-import-failed", "work/scipy, which hides"))


def test_a_file_in_the_working_folder_is_reported_but_not_run(env, tmp_path, monkeypatch):
    jax(env, "import random")
    write(tmp_path / "work/train.py")
    monkeypatch.chdir(write(tmp_path / "work/random.py", "open('ran', 'w')").parent)
    env.cure(env.examine().only("module-shadowed", "work/random.py hides"))
    assert sorted(os.listdir()) == ["random_.py", "train.py"]


@pytest.mark.parametrize(
    "check",
    [
        """raise ValueError('Invalid value "two" for JAX flag jax_level')""",
        "int(os.environ['JAX_LEVEL'])",
        "assert False",
    ],
)
def test_a_variable_that_jax_refuses(env, check):
    jax(env, f"import os\nif 'JAX_LEVEL' in os.environ: {check}")
    os.environ.update(JAX_LEVEL="two", JAX_ENABLE_X64="1")
    assert env.examine().only("jax-import-failed", "JAX_LEVEL").command == "unset JAX_LEVEL"


REGISTRATION = """
import logging
def devices(plain=devices):
    try:
        import acme_plugin
    except Exception:
        logging.getLogger("jax._src.xla_bridge").exception("Jax plugin configuration error")
    return plain()
"""


def test_a_plugin_that_raises_as_it_registers(env):
    jax(env, REGISTRATION)
    module(env, "acme_plugin", "1.0", "import jax; jax.linear_util")
    words = ("could not register", "acme-plugin 1.0 uses jax.linear_util")
    assert "--upgrade acme-plugin" in env.examine().only("jax-not-on-accelerator", *words).command


def test_a_plugin_may_fail_to_register_for_want_of_chips(env):
    jax(env, REGISTRATION)
    module(env, "acme_plugin", "1.0", "raise RuntimeError('No device was found.')")
    assert env.examine().faults == []


LARGE = "# padding\n" * 6000


@pytest.mark.parametrize(
    ("name", "source", "words", "wanted"),
    [
        (
            "flax",
            "from jax import (\n  devices,\n  linear_util as lu)",
            "removed",
            "--upgrade flax",
        ),
        ("optax", "import jax\ndef f(): jax.tree_multimap()", "line 6002", "--upgrade optax"),
        ("mine", "import jax as j\ndef f(x: j.typeof): ...", "added in 0.5.3", "jax>=0.5.3"),
    ],
)
def test_a_library_that_uses_a_name_that_jax_lacks(env, name, source, words, wanted):
    jax(env, "", "0.5.0")
    module(env, name, "0.7.5", LARGE + source, "jax>=0.4")
    assert wanted in env.examine().only("jax-library-failed", f"{name} 0.7.5 uses", words).command


def test_a_library_that_guards_its_use_is_not_imported(env):
    jax(env, "")
    source = "import jax\nif hasattr(jax, 'tree_map'): jax.tree_map\ndef f(): jax.rare\n1 / 0"
    module(env, "flax", "0.7.5", LARGE + source, "jax")
    assert env.examine().faults == []


def test_a_wheel_that_became_a_namespace_package(env):
    jax(env, "import pathlib, tools; pathlib.Path(tools.__file__)", "0.4.35")
    write(env.site / "tools/bin/ptxas")
    finding = env.examine().only("jax-import-failed", "tools.__file__", "namespace package")
    assert "--upgrade jax" in finding.command


def test_the_older_platform_variable_does_not_keep_a_backend_from_starting(env):
    failure = "Unable to initialize backend 'cuda': No visible GPU devices."
    jax(env, f"def devices(): raise RuntimeError({failure!r})")
    os.environ["JAX_PLATFORM_NAME"] = "cpu"
    assert env.examine().only("jax-failed").command == "export JAX_PLATFORMS=cpu"


@pytest.mark.parametrize(
    ("body", "faults"),
    [
        ("if hasattr(jax, 'tree'): return 1\n  return jax.tree_map", []),
        ("if OLD_JAX: return jax.tree_map", []),
        ("with suppress(AttributeError): return jax.tree_map", []),
        ("return jax.tree_map", ["jax-library-failed"]),
    ],
)
def test_a_removed_name_inside_a_function(env, body, faults):
    jax(env, "")
    module(env, "model", "1", f"import jax\ndef f():\n  {body}", "jax")
    assert env.examine().faults == faults

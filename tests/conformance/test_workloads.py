"""`xlaplug check` calls a framework ready exactly when its workloads pass on the plugin."""

import shutil
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import pytest

from conformance.checking import check
from conformance.record_needs import TITLES, series
from support.command_line import call_cli
from support.processes import run_python

WORKLOADS = Path(__file__).with_name("workloads")
ENTRY_POINTS = """
[xlaplug.plugins]
acme = acme:AcmePlugin
[jax_plugins]
acme = xlaplug_plugins.jax_hook
"""


@pytest.fixture
def generated(site, tmp_path, monkeypatch):
    """Stages the package that `xlaplug new acme --python` writes."""
    monkeypatch.chdir(tmp_path)
    assert call_cli("new", "acme", "--python").returncode == 0
    shutil.copytree("acme/src/acme", site.root / "acme")
    site.package("acme", ENTRY_POINTS)
    monkeypatch.chdir(site.root)


def is_ready(report, package):
    installed = series({"framework": TITLES[package], "version": version(package)})
    rows = [row for row in report["readiness"] if series(row) == installed]
    if not rows:
        pytest.skip(f"the needs of {package} {version(package)} have not been recorded")
    return rows[0]["ready"]


def run_workload(name, plugin, **variables):
    script = (WORKLOADS / f"{name}.py").read_text()
    choice = {"PJRT_DEVICE": plugin.upper(), "JAX_PLATFORMS": plugin}
    return run_python(script, bare=True, **choice, **variables)


@pytest.mark.slow
@pytest.mark.parametrize("plugin", ["jaxlib", "acme"])
def test_jax_and_xlaplug_run_on_a_python_backend(generated, monkeypatch, plugin):
    report, verdicts = check(plugin)
    assert "fail" not in verdicts.values()
    assert list(verdicts.values()).count("pass") >= 160
    assert (verdicts["donation-2"] == "pass") == (plugin == "jaxlib")
    if plugin == "acme":
        monkeypatch.setenv("IGNORES_DONATION", "1")
    for package in ("xlaplug", "jax"):
        result = run_workload(f"{package}_features", plugin)
        assert result.returncode == 0, result.stderr
        assert is_ready(report, package) is True


@pytest.mark.skipif(not find_spec("torch_xla"), reason="needs torch_xla")
@pytest.mark.torch_xla
def test_torch_xla_runs_on_jaxlib():
    report, _ = check("jaxlib")
    for name in ("sharding", "training"):
        result = run_workload(f"torch_xla_{name}", "jaxlib")
        assert result.returncode == 0, result.stderr
    assert is_ready(report, "torch_xla") is True

"""A package command changes something, breaks nothing, and names releases that exist."""

import json
import os
import random
import shlex
import subprocess
from dataclasses import replace

import pytest

from doctor.small_index import RealEnvironment, SmallIndex
from support.machine import write
from xlaplug._doctor.fixes.vetting import Vetting
from xlaplug._doctor.pins import Scope
from xlaplug.checks import Finding
from xlaplug.checks._installer import Installer
from xlaplug.checks._interpreter import own_interpreter
from xlaplug.checks._packages import Packages


def vetted(env, write_command, python="3.11.7"):
    place = {"executable": env.python, "prefix": str(env.root), "path": [str(env.site)]}
    packages = Packages(replace(own_interpreter(), version=python, **place))
    command = write_command(Installer(packages, next(iter(packages), None)), packages.get)
    finding = Finding("fault", "error", "It fails.", "Do this:", command=command)
    return Vetting(packages, Scope([], ["nvidia-*", "libtpu"])).vetted(finding)


def install(env, *requirements, upgrade=False, python="3.11.7"):
    """Return the requirements of the command that the doctor prints, or else its reason."""
    finding = vetted(env, lambda tool, _: tool.install(*requirements, upgrade=upgrade), python)
    words = shlex.split(finding.command)
    return set(words[words.index("install") + 1 :]) - {"--upgrade"} if words else finding.fix


def with_plugin(env, version, runtime=True):
    env.jax(version)
    metadata = env.site / f"jax-{version}.dist-info/METADATA"
    local = f'Requires-Dist: jax-cuda12-plugin=={version}; extra == "cuda12-local"\n'
    metadata.write_text(metadata.read_text() + local)
    env.package("jax-cuda12-plugin", version, 'nvidia-cudnn-cu12>=9.1; extra == "with-cuda"')
    if runtime:
        env.package("nvidia-cudnn-cu12", "9.1.0.70")


def test_a_package_in_the_way_moves_too(env):
    env.package("numpy", "2.4.6")
    env.package("ml_dtypes", "0.7.0", "numpy>=2.0.0")
    env.package("user", "1", "ml_dtypes>=0.2", "numpy>=1.22")
    env.package("older-user", "1", "ml_dtypes>=0.1")
    assert install(env, "numpy<2") == {"numpy<2,>=1.22", "ml-dtypes<0.7.0,>=0.2"}


def test_a_limit_that_may_leave_no_release_does_not_bind(env):
    env.package("numpy", "1.26.4")
    env.package("numba", "0.59.0", "numpy<1.27")
    assert install(env, "numpy>1.26.4") == {"numpy>1.26.4", "numba>=0.59.0"}


def test_an_old_jax_gets_the_limits_that_it_does_not_declare(env):
    env.jax("0.4.23")
    env.package("numpy", "2.4.6")
    env.package("scipy", "1.13.1")
    assert install(env, "numpy<2") == {"numpy<2", "scipy<1.13"}


def test_an_old_jax_is_left_behind_for_numpy_2(env):
    env.jax("0.4.23")
    env.package("numpy", "1.26.4")
    assert install(env, "numpy>=2") == {"numpy>=2", "jax>=0.4.26", "jaxlib>=0.4.26"}


@pytest.mark.parametrize(("runtime", "extra"), [(True, "cuda12"), (False, "cuda12-local")])
def test_the_plugin_follows_jax(env, runtime, extra):
    with_plugin(env, "0.4.35", runtime)
    assert install(env, "jax>=0.5") == {
        f"jax[{extra}]>=0.5",
        "jaxlib>=0.5",
        "jax-cuda12-plugin>=0.5",
    }
    assert install(env, "jaxlib", upgrade=True) == {f"jax[{extra}]", "jaxlib", "jax-cuda12-plugin"}


def test_a_dependency_that_the_new_release_may_drop_is_named(env):
    env.package("model", "1", "scipy", "numpy")
    env.package("scipy", "1.14.1", "numpy<2.3")
    env.package("numpy", "2.1.0")
    assert install(env, "model", upgrade=True) == {"model", "scipy"}


def test_a_library_cannot_pull_a_framework_away_from_its_plugin(env):
    with_plugin(env, "0.4.35")
    env.package("flax", "0.9", "jax>=0.4.27")
    assert install(env, "flax", upgrade=True) == {"flax", "jax[cuda12]"}
    env.package("torch", "2.5.1")
    env.package("torch-xla", "2.5.1")
    env.package("accelerate", "1", "torch>=2")
    assert install(env, "accelerate", upgrade=True) == {"accelerate", "torch==2.5.*"}


def test_a_jaxlib_with_cuda_built_in_keeps_its_gpu(env):
    env.jax("0.4.25", jaxlib="0.4.25+cuda12.cudnn89")
    assert "jax[cuda12]" in install(env, "jax", upgrade=True)


def test_torch_and_torch_xla_stay_a_pair(env):
    env.package("torch", "2.5.1")
    env.package("torch-xla", "2.5.1")
    env.package("torchvision", "0.20.1", "torch==2.5.1")
    pair = {"torch==2.9.*", "torch-xla==2.9.0", "torchvision>0.20.1"}
    assert install(env, "torch", "torch-xla", upgrade=True) == pair
    assert "torch-xla==2.7.0" in install(env, "torch-xla", upgrade=True, python="3.9.18")
    assert "no known release of torch-xla" in install(env, "torch>=2.13")


def test_an_upgrade_keeps_to_the_limits_of_other_packages(env):
    env.jax("0.4.35")
    env.package("jaxlib", "0.4.35", "numpy>=1.24")
    env.package("numpy", "1.26.4")
    env.package("numba", "0.59.0", "numpy>=1.22,<1.27")
    env.package("model", "1", "jax>=0.4,<0.6")
    assert install(env, "jax", upgrade=True) == {"jax<0.6", "jaxlib<0.6", "numpy<1.27"}


@pytest.mark.parametrize(
    ("requirement", "upgrade", "python", "reason"),
    [
        ("numpy>=2", False, "3.11.7", "there already: numpy 2.4.6"),
        ("numpy<2", False, "3.13.0", "numpy<2 does not exist for Python 3.13.0"),
        ("jax", True, "3.11.7", "no release after jax 0.10.2 is known for Python 3.11.7"),
        ("jax>=0.11", False, "3.11.7", "does not exist for Python 3.11.7"),
        ("nvidia-cuda-nvcc-cu12>=13", False, "3.12.1", "does not exist"),
    ],
)
def test_a_command_that_cannot_work_is_left_out(env, requirement, upgrade, python, reason):
    env.jax("0.10.2")
    env.package("numpy", "2.4.6")
    fix = install(env, requirement, upgrade=upgrade, python=python)
    assert fix.startswith("Do this. No command is given") and reason in fix


@pytest.mark.parametrize(
    ("jax", "wanted"), [("0.4.14", "jax>0.4.14"), ("0.4.37", "jaxlib==0.4.36")]
)
def test_jax_is_aligned_to_a_jaxlib_that_exists(env, jax, wanted):
    env.jax(jax, jaxlib="0.10.2")
    env.package("jax", jax, f"jaxlib<={jax},>=0.4.1")
    assert wanted in shlex.split(env.examine()["version-skew"].command)


def test_a_nightly_that_an_extra_needs_is_pointed_out(env):
    env.package("jax", "0.4.30", 'libtpu-nightly==0.1.dev20240617; extra == "tpu"')
    finding = vetted(env, lambda tool, _: tool.install("jax[tpu]==0.4.30"))
    assert "libtpu-nightly==0.1.dev20240617, add the index" in finding.fix


def test_an_extra_that_this_jax_never_had(env):
    env.jax("0.6.2")
    assert install(env, "jax[cuda13]==0.6.2") == {"jax[cuda13]>0.6.2", "jaxlib>0.6.2"}


def test_a_package_that_needs_a_lost_release_is_upgraded(env):
    env.jax("0.10.2")
    env.package("model", "1", "jaxlib==0.3.25")
    finding = env.examine()["pins-conflict"]
    assert "model" in shlex.split(finding.command) and "0.3.25" not in finding.command


def test_the_users_own_project_is_never_fetched_from_an_index(env):
    env.package("numpy", "2.4.6")
    record = env.package("project", "1", "numpy>=2")
    write(record / "direct_url.json", json.dumps({"url": "file:///project", "dir_info": {}}))
    assert "project 1 would have to change" in install(env, "numpy<2")
    assert "did not come from an index" in install(env, "project", upgrade=True)


def test_a_local_dependency_is_kept(env):
    env.package("chex", "0.1.5", "toolz", installer="uv")
    write(env.package("toolz", "0.12+mine") / "direct_url.json", '{"dir_info": {}}')
    assert {"--upgrade-package=chex", "toolz==0.12+mine"} < install(env, "chex", upgrade=True)


def test_pip_leaves_condas_packages_alone(env):
    env.package("chex", "0.1.7", "jax")
    env.jax("0.9.0", installer="conda")
    assert install(env, "chex", upgrade=True) == {"chex", "jax==0.9.0", "jaxlib==0.9.0"}
    assert "conda installed it" in install(env, "jax>=0.10")


def test_a_library_that_needs_a_jax_for_a_later_python_goes_back(env):
    env.jax("0.9.0", installer="conda")
    env.package("flax", "0.12.12", "jax>=0.11.1")
    finding = vetted(env, lambda tool, get: tool._satisfy(get("flax"), ["jax>=0.11.1"], True))
    assert "pip install 'flax<0.12.12' jax==0.9.0" in finding.command


def test_numpy_1_stays_for_a_package_that_was_built_for_it(env):
    env.package("model", "1", "numpy")
    env.package("numpy", "1.26.4")
    extension = "pandas/lib.cpython-311-x86_64-linux-gnu.so"
    env.package("pandas", "2.0.3", "numpy>=1.21", files=[extension])
    write(env.site / extension, "numpy.core._multiarray_umath")
    assert install(env, "model", upgrade=True) == {"model", "numpy<2"}
    assert install(env, "numpy>=2") == {"numpy>=2", "pandas>2.0.3"}
    write(env.site / extension, "numpy.core._multiarray_umath numpy._core._multiarray_umath")
    assert install(env, "model", upgrade=True) == {"model"}


def test_two_commands_do_not_undo_each_other(env):
    env.jax("0.10.2", jaxlib="0.9.0")
    env.package("jaxlib", "0.9.0", "numpy>=2")
    env.package("numpy", "1.26.4")
    first, second = (x for x in env.examine().findings if x.id == "version-skew")
    assert "jaxlib==0.10.2" in first.command
    assert not second.command and "and then the doctor again" in second.fix


def test_a_jax_whose_jaxlib_is_gone(env):
    env.package("jax", "0.3.25")
    assert install(env, "jaxlib<=0.3.25") == {"jax>0.3.25", "jaxlib>0.3.25"}


def test_pip_serves_where_uv_is_gone(env):
    env.jax("0.10.2", installer="uv")
    os.environ["PATH"] = ""
    assert " -m pip install" in vetted(env, lambda tool, _: tool.install("flax")).command


def test_a_package_that_another_needs_is_not_removed(env):
    env.package("runtime", "1")
    env.package("user", "1", "runtime")
    finding = vetted(env, lambda tool, get: tool.uninstall(get("runtime")))
    assert not finding.command and "user 1 needs runtime" in finding.fix
    assert vetted(env, lambda tool, get: tool.uninstall(get("runtime"), get("user"))).command


def test_an_environment_without_pip_gets_it_first(env):
    (env.site / "pip/__init__.py").unlink()
    (env.site / "pip").rmdir()
    first, _ = vetted(env, lambda tool, _: tool.install("jax")).command.split(" && ")
    assert shlex.split(first) == [env.python, "-m", "ensurepip"]


def test_conda_is_called_by_the_name_that_it_has_here(env, tmp_path):
    env.jax("0.10.2", installer="conda")
    write(env.root / "conda-meta/cudnn-9.10.1.4-hbcb9cd8_1.json", "{}")
    os.environ["PATH"] = str(write(tmp_path / "bin/mamba").parent)
    (tmp_path / "bin/mamba").chmod(0o755)
    assert vetted(env, lambda tool, _: tool.install("cudnn>=9.12")).command.startswith("mamba ")
    assert "there already" in install(env, "cudnn>=9.8")


def test_condas_packages_are_not_taken_for_local_ones(env):
    write(env.package("jax", "0.10.2", installer="conda") / "direct_url.json", '{"dir_info": {}}')
    assert vetted(env, lambda tool, get: tool.reinstall(get("jax"))).command.endswith("jax==0.10.2")


def test_random_requirements_stay_met(tmp_path):
    """The real uv runs each command. It may find no solution, but it must not break a package."""
    chance, names = random.Random(0), [f"part{n}" for n in range(5)]
    index, env = SmallIndex(tmp_path / "index"), RealEnvironment(tmp_path / "env", "uv")
    for position, name in enumerate(names):
        for version in range(1, 6):
            needed = [x for x in names[:position] if chance.random() < 0.6]
            low, high = (version - chance.randrange(2), version + 1 + chance.randrange(2))
            index.wheel(name, str(version), *(f"{x}>={low},<{high}" for x in needed))
    succeeded = 0
    for name, bound in ((x, bound) for x in names for bound in (">3", "<3")):
        env.install(*(f"{x}==3" for x in names))
        command = vetted(env, lambda tool, _, wanted=name + bound: tool.install(wanted)).command
        if command and subprocess.run(command, shell=True).returncode == 0:
            succeeded += 1
            assert env.versions()[name] != "3"
        assert env.is_consistent(), command
    assert succeeded >= 8

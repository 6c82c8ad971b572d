import os
import shlex
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from support.environments import examine
from support.machine import write
from xlaplug._doctor.pins import Pin, can_all_hold


def cuda_plugin(env, version):
    env.package("jax-cuda12-pjrt", version)
    needs = (f"jax-cuda12-pjrt=={version}", 'nvidia-cudnn-cu12<10,>=9.8; extra == "with-cuda"')
    env.package("jax-cuda12-plugin", version, *needs)


def test_packages_that_fit(env):
    env.jax("0.10.2")
    cuda_plugin(env, "0.10.2")
    env.package("nvidia-cudnn-cu12", "9.9.0")
    env.package("libtpu", "0.0.42.1")
    env.package("torch", "2.9.1+cpu", 'nvidia-cudnn-cu12==9.1; sys_platform == "win32"')
    env.package("torch-xla", "2.9.0", 'jax==0.7.1; extra == "pallas"')
    env.package("flax", "0.12", "jax>=0.8", 'jax<0.1; extra == "testing"')
    env.package("unrelated", "1", "absent>=2")
    assert env.examine().faults == []


def test_a_nightly_counts_as_its_release(env):
    env.jax("0.11.0.dev20260101", jaxlib="0.11.0.dev20260101+selfbuilt")
    env.package("jax-cuda12-pjrt", "0.11.0.dev20260101")
    assert env.examine().faults == []


@pytest.mark.parametrize(
    ("installer", "start"),
    [("pip", "{python} -m pip install"), ("uv", "uv pip install --python {python}")],
)
def test_jax_was_downgraded_and_its_plugin_was_not(env, installer, start):
    env.jax("0.4.31", module="import os; os.kill(os.getpid(), 11)", installer=installer)
    cuda_plugin(env, "0.4.35")
    env.package("nvidia-cudnn-cu12", "9.9.0")
    report = env.examine()
    finding = report.only("version-skew", "jax 0.4.31", "jax-cuda12-plugin 0.4.35")
    wanted = "jax==0.4.31 jax-cuda12-pjrt==0.4.31 'jax-cuda12-plugin[with-cuda]==0.4.31'"
    assert (
        finding.command == f"{start.format(python=shlex.quote(env.python))} {wanted} jaxlib==0.4.31"
    )
    assert report["jax-import-failed"].caused_by == "version-skew"
    assert "SIGSEGV" in report["jax-import-failed"].message


@pytest.mark.parametrize("declared", [True, False])
def test_jaxlib_is_newer_than_jax(env, declared):
    env.jax("0.4.14", jaxlib="0.4.16", installer="conda")
    if not declared:
        env.package("jax", "0.4.14", installer="conda")
    env.make_conda()
    command = shlex.split(env.examine().only("version-skew", "jaxlib 0.4.16").command)
    assert command[0] in ("conda", "mamba", "micromamba")
    assert command[1:4] == ["install", "--prefix", str(env.root)]
    assert command[-2:] == ["jax==0.4.14", "jaxlib==0.4.14"]


def test_libtpu_is_outside_the_extras_range(env):
    env.jax("0.10.2")
    env.package("libtpu", "0.0.21")
    finding = env.examine().only("version-skew", "jax[tpu]", "libtpu==0.0.42.*", "libtpu 0.0.21")
    assert finding.command.endswith("install jax==0.10.2 'libtpu==0.0.42.*'")


def test_torch_and_torch_xla_of_different_releases(env):
    env.package("torch", "2.13.0+cpu")
    env.package("torch_xla", "2.9.0")
    finding = env.examine().only("version-skew", "torch-xla 2.9.0", "torch 2.13.0+cpu")
    assert finding.command.endswith("torch-xla==2.9.0 'torch==2.9.*'")


def test_pins_that_cannot_all_hold(env):
    env.jax("0.10.2")
    cuda_plugin(env, "0.10.2")
    env.package("torch", "2.5.1", "nvidia-cudnn-cu12==9.1.0.70")
    env.package("nvidia-cudnn-cu12", "9.1.0.70")
    env.examine().only("pins-conflict", "torch 2.5.1", "jax-cuda12-plugin[with-cuda]", ">=9.8")


def test_many_unmet_requirements_are_summed_up(env):
    env.jax("0.4.1")
    for index in range(100):
        env.package(f"user{index}", "1", "jax>=0.5")
    report = env.examine()
    assert (len(report.faults), "and 70 more" in str(report.findings)) == (25, True)


RELEASES = [Version(f"{a}.{b}.{c}") for a in range(4) for b in range(4) for c in range(4)]
BOUNDS = st.tuples(
    st.sampled_from(["==", "!=", "<", "<=", ">", ">=", "~="]), st.integers(0, 2), st.integers(0, 2)
)


@given(st.lists(BOUNDS, min_size=1, max_size=4))
def test_no_conflict_is_claimed_while_some_release_satisfies_all(bounds):
    pins = [Pin(None, "x", SpecifierSet("{}{}.{}".format(*bound))) for bound in bounds]
    assert can_all_hold(pins) or not any(all(p.allows(x) for p in pins) for x in RELEASES)


def test_a_requirement_that_is_absent(env):
    env.jax("0.10.2")
    env.package("jax-cuda12-plugin", "0.10.2", "jax-cuda12-pjrt==0.10.2")
    env.examine().only("package-missing", "jax-cuda12-pjrt==0.10.2")


def test_a_copy_on_pythonpath_hides_the_environments_own(env, tmp_path):
    env.jax("0.10.2")
    env.package("jaxlib", "0.4.1", site=tmp_path / "old")
    os.environ["PYTHONPATH"] = f"{tmp_path / 'old'}:{tmp_path}"
    report = env.examine()
    assert report["version-skew"].caused_by == "package-duplicate"
    env.cure(report.only("package-duplicate", "jaxlib 0.4.1", "PYTHONPATH"))
    assert os.environ["PYTHONPATH"] == str(tmp_path)


def test_a_duplicate_does_not_hide_another_packages_skew(env, tmp_path):
    env.jax("0.10.2", jaxlib="0.9.0")
    env.package("torch", "2.9.0")
    env.package("torch", "2.8.0", site=tmp_path / "old")
    os.environ["PYTHONPATH"] = str(tmp_path / "old")
    assert env.examine().faults == ["version-skew", "package-duplicate"]


def test_each_package_is_aligned_by_its_own_installer(env):
    env.jax("0.10.2", jaxlib="0.9.0", installer="conda")
    env.package("jax-cuda12-plugin", "0.9.0", "jax-cuda12-pjrt==0.9.0", installer="uv")
    by_conda, by_uv = env.examine().only("version-skew").command.split(" && ")
    assert "--channel conda-forge" in by_conda and by_uv.startswith("uv")
    assert by_uv.endswith("jax-cuda12-plugin==0.10.2")

    shutil.rmtree(env.site / "jaxlib-0.9.0.dist-info")
    env.package("jaxlib", "0.10.2", installer="conda")
    assert env.examine().only("version-skew").command == by_uv


def test_a_reinstall_keeps_the_build(env):
    env.package("torch", "2.9.0+rocm6.4", files=["torch/a.so"])
    (env.site / "torch/a.so").unlink()
    finding = env.examine().only("package-files-missing")
    assert finding.command.endswith("torch==2.9.0+rocm6.4") and "the index that" in finding.fix


def test_the_users_own_files_are_no_leftovers(env, tmp_path):
    write(tmp_path / "project/~drafts/thesis.tex")
    os.environ["PYTHONPATH"] = str(tmp_path / "project")
    assert "drafts" not in str(env.examine().findings)


def test_a_script_called_jax(env, tmp_path):
    env.jax("0.10.2")
    os.environ["PYTHONPATH"] = str(write(tmp_path / "project/jax.py").parent)
    env.cure(env.examine().only("jax-import-failed", "project/jax.py, which hides"))


def test_a_jaxlib_from_before_numpy_2(env):
    env.jax("0.4.23", module="print('AttributeError: _ARRAY_API not found', flush=True); 1 / 0")
    env.package("numpy", "2.4.0")
    assert env.examine().only("jax-import-failed", "numpy 2.4.0").command.endswith("'numpy<2'")


def test_two_records_in_one_folder(env):
    os.utime(env.package("torch", "2.8.0"), (0, 0))
    env.package("torch", "2.9.0")
    finding = env.examine().only("package-duplicate", "2.8.0", "2.9.0")
    assert "torch-2.8.0.dist-info" in finding.command
    assert finding.command.endswith("--force-reinstall --no-deps torch==2.9.0")


def test_files_that_are_gone(env):
    files = ["nvidia/cudnn/lib/libcudnn.so.9", "nvidia/cudnn/include/cudnn.h", "nvidia/__init__.py"]
    env.package("nvidia-cudnn-cu12", "9.9.0", files=files)
    shutil.rmtree(env.site / "nvidia")
    env.examine().only("package-files-missing", "lost 1 of", files[0])


def test_two_packages_own_one_file(env):
    env.package("libtpu", "0.0.42", files=["tpu/libtpu.so"])
    env.package("libtpu-nightly", "0.1.dev1", files=["tpu/libtpu.so"])
    env.examine().only("packages-overlap", "libtpu 0.0.42", "libtpu-nightly")


def test_what_an_interrupted_pip_left(env):
    env.jax("0.10.2")
    write(env.site / "~axlib/_jax.so")
    write(env.site / "~axlib-0.10.1.dist-info/METADATA")
    env.cure(env.examine().only("install-leftovers", "~axlib"))


def test_a_package_of_another_python(env):
    metadata = env.package("jaxlib", "0.12.1") / "METADATA"
    metadata.write_text(metadata.read_text() + "Requires-Python: >=3.99\n")
    env.examine().only("python-mismatch", "Python>=3.99")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("METADATA", b""),
        ("METADATA", bytes(range(256))),
        ("METADATA", b"Name: torch\nVersion: soon\n"),
        ("METADATA", b"Name: torch\nVersion: 2.9.0\nRequires-Dist: jax >=> (\n"),
        ("RECORD", b'"' + b"x" * 200_000),
        ("entry_points.txt", b"[jax_plugins]\n\xff"),
    ],
    ids=["empty", "binary", "version", "requirement", "record", "entry points"],
)
def test_corrupt_metadata_is_a_finding(env, name, content):
    (env.package("torch", "2.9.0") / name).write_bytes(content)
    env.examine().only("metadata-corrupt", "torch-2.9.0.dist-info")


def test_metadata_as_an_editor_saves_it(env):
    env.jax("0.10.2", jaxlib="0.10.1")
    path = env.site / "jax-0.10.2.dist-info/METADATA"
    path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    env.examine().only("version-skew", "jaxlib<=0.10.2,>=0.10.2")


def test_an_environment_by_its_folder_and_one_that_is_broken(env, tmp_path):
    env.package("torch", "2.9.0")
    assert examine(python=str(env.root)).diagnosis.environment["torch"] == "2.9.0"
    os.unlink(env.python)
    os.symlink(tmp_path / "removed", env.python)
    examine(python=env.python).only("python-unusable", "removed, which is gone")
    examine(python="true").only("python-unusable", "does not run as Python")


def test_nothing_is_written_to_the_examined_environment(env):
    def contents():
        return {path: path.lstat().st_mtime_ns for path in env.root.rglob("*")}

    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["XDG_CACHE_HOME"] = str(env.root.parent / "cache")
    env.jax("0.10.2")
    before = contents()
    assert env.examine(end_to_end=True)["jax-backend"].severity == "ok"
    assert contents() == before
    assert not (env.root.parent / "cache").exists()

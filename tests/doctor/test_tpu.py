import os
import shutil
import sys

import pytest

from support.environments import paste
from xlaplug_plugins.tpu import checks, chips, lock


@pytest.fixture
def tpu(env, machine, working_plugin):
    machine.tpus(4)
    for index in range(4):
        machine.file(f"dev/accel{index}")
    env.jax("0.10.2")
    env.package("libtpu", "0.0.42", files=["libtpu/libtpu.so"])
    shutil.copy(working_plugin, env.site / "libtpu/libtpu.so")
    return env


@pytest.fixture
def without_probe(monkeypatch, pytestconfig):
    """The staged libtpu forwards to the CPU plugin, so starting it cannot show these faults."""

    def skip_probe(checkup):
        checkup.skip_probe("the test does not need it")
        return []

    # A snapshot should hold the whole report.
    if not pytestconfig.getoption("--doctor-snapshot"):
        monkeypatch.setattr(checks, "CHECKS", (*checks.CHECKS, skip_probe))


def test_a_healthy_machine_with_a_lock_file_left_over(tpu, machine):
    machine.file("tmp/libtpu_lockfile")
    report = tpu.examine()
    assert (report.faults, report["plugin-works"].plugin) == ([], "tpu")
    assert "No process holds it" in report["tpu-lock-free"].message


@pytest.mark.parametrize(
    ("path", "action"),
    [
        ("tmp/libtpu_lockfile", "fcntl.lockf(file, fcntl.LOCK_EX)"),
        ("tmp/libtpu_lockfile", "fcntl.flock(file, fcntl.LOCK_EX)"),
        ("dev/accel2", "pass"),
    ],
)
def test_a_busy_tpu_is_left_alone(tpu, machine, job, tmp_path, path, action):
    machine.file(path)
    code = f"import fcntl; file = open({str(machine.root / path)!r}, 'w'); {action}; print('held')"
    holder = job.run(sys.executable, "-uc", f"{code}; input()")
    holder.hear("held")
    tpu.jax(
        "0.10.2", module=f"__version__ = '0'\ndef devices(): open({str(tmp_path / 'taken')!r}, 'w')"
    )

    report = tpu.examine()
    finding = report.only("tpu-busy", f"process {holder.popen.pid} ({sys.executable}", path)
    assert finding.command == f"ps -fp {holder.popen.pid}"
    assert tpu.examine("cuda")["plugin-not-installed"].plugin == "cuda"
    assert report.diagnosis.plugins[0].stages["loaded"] == "skipped"
    assert (machine.root / path).exists() and not (tmp_path / "taken").exists()


def test_a_holder_in_a_copied_tree(tpu, machine, without_probe):
    machine.file("proc/77777/cmdline", "python\0-m\0train\0")
    (machine.root / "proc/77777/fd").mkdir()
    (machine.root / "proc/77777/fd/5").symlink_to("/dev/accel0")
    tpu.examine().only("tpu-busy", "process 77777 (python -m train)")
    os.environ["TPU_VISIBLE_CHIPS"] = "1"
    assert tpu.examine().faults == []


def test_a_node_that_may_not_be_opened(tpu, machine, without_probe):
    (machine.root / "dev/accel1").chmod(0)
    tpu.examine().only("node-permissions", "dev/accel1")


def test_a_container_without_the_nodes(tpu, machine, without_probe):
    shutil.rmtree(machine.root / "dev")
    machine.file(".dockerenv")
    assert "--privileged" in tpu.examine().only("tpu-nodes-missing").fix


def test_a_variable_overrides_the_wheel(tpu, working_plugin, without_probe):
    os.environ["TPU_LIBRARY_PATH"] = str(working_plugin)
    tpu.cure(tpu.examine().only("library-overridden", working_plugin, tpu.site, "libtpu 0.0.42"))


def test_chips_and_no_libtpu(tpu):
    for path in tpu.site.glob("libtpu*"):
        shutil.rmtree(path)
    assert tpu.examine().only("plugin-not-installed").command.endswith("'jax[tpu]==0.10.2'")


@pytest.mark.parametrize(
    ("stated", "name"),
    [
        ("TPU_PROCESS_BOUNDS=2x2x1", "setting-malformed"),
        pytest.param("TPU_VISIBLE_CHIPS=4", "setting-unfit", marks=pytest.mark.slow),
    ],
)
def test_a_setting_and_its_printed_fix(tpu, stated, name):
    paste(f"export {stated}")
    tpu.cure(tpu.examine().only(name, stated.partition("=")[0]))


def test_one_host_of_a_slice_is_not_started(tpu):
    os.environ.update(TPU_WORKER_HOSTNAMES="a.invalid,b.invalid", TPU_WORKER_ID="0")
    report = tpu.examine()
    assert (report.faults, report["probe-skipped"].plugin) == ([], "tpu")


def test_without_chips_jax_is_told_not_to_ask_the_cloud(env):
    """The stand-in for JAX loads nothing, and reports the variable as its version."""
    module = "import os, types\n__version__ = os.environ['TPU_SKIP_MDS_QUERY']\n"
    env.jax("0.10.2", module=module + "def devices(): raise SystemError(__version__)")
    os.environ["TPU_SKIP_MDS_QUERY"] = "yes"
    assert env.examine()["jax-failed"].message.endswith("SystemError: 1")


def test_the_lock_counts_only_where_libtpu_takes_it(machine):
    machine.file("tmp/libtpu_lockfile")
    os.environ["TPU_VISIBLE_CHIPS"] = "1"
    assert lock.lock_file()
    os.environ["TPU_CHIPS_PER_PROCESS_BOUNDS"] = "1,1,1"
    assert lock.lock_file() is None


def test_a_chips_node_is_that_of_its_iommu_group(machine):
    machine.tpus(2)
    for group in (0, 3, 4):
        machine.file(f"dev/vfio/{group}")
    for folder, group in zip(sorted(machine.root.glob("sys/bus/pci/*/*")), (4, 3), strict=True):
        (folder / "iommu_group").symlink_to(f"../../kernel/iommu_groups/{group}")
    assert [node.name for node in chips.nodes()] == ["4", "3"]


@pytest.mark.usefixtures("without_probe")
def test_tensorflow_beside_torch_xla(tpu):
    tpu.package("tensorflow", "2.15.0")
    assert tpu.examine().faults == []
    tpu.package("torch-xla", "2.2.0")
    tpu.package("torch", "2.2.0")
    assert tpu.examine()["plugins-clash"].severity == "info"
    tpu.package("transformers", "4.36.2")
    assert tpu.examine().only("plugins-clash").command.endswith("install tensorflow-cpu==2.15.0")

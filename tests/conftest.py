import itertools
import os
import shutil
import signal
from contextlib import closing

# Before anything can load libtpu, JAX's start-up included.
os.environ["TPU_SKIP_MDS_QUERY"] = "1"
os.environ["JAX_PLATFORMS"] = "cpu"
# Its idle threads would spin in each of the many child processes.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import hypothesis
import pytest

import xlaplug
from support import vendor_wheels
from support.browser import chromium
from support.fake import Fake, FakeBuilder
from support.gate import Gate, build_handlers
from support.jobs import Job
from support.machine import Machine, Site
from support.network import Network
from support.simulated_driver import SimulatedDriver, build_once
from xlaplug._discovery import discovery
from xlaplug._distributed.unused_launchers import LAUNCHERS

# A shell's background job ignores Ctrl-C, and so would the children that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

SETTINGS = ("PJRT_", "XLA", "TPU_", "CLOUD_TPU_", "LIBTPU_", "CUDA_VISIBLE", "GPU_NUM", "CPU_NUM")
SETTINGS += (
    "RANK",
    "WORLD_SIZE",
    "LOCAL_RANK",
    "LOCAL_WORLD",
    "TF_",
    "COLUMNS",
    "FORCE_COLOR",
)
SETTINGS += ("MASTER_", "SLURM_", "OMPI_", "PMIX_", "TORCHELASTIC_", "JAX_MTLS_")
SETTINGS += ("PMI_", "MPI_LOCAL", "I_MPI_HYDRA_UUID", "MEGASCALE_", "GROUP_RANK", "GROUP_WORLD")
SETTINGS += ("JOB_COMPLETION_INDEX", "KUBERNETES_", "APPTAINER_", "SINGULARITY_", "ENROOT_", "WSL_")
SETTINGS += tuple(name for launcher in LAUNCHERS for name in launcher.ranks + launcher.sizes)
KEPT = ("TPU_SKIP_MDS_QUERY", "XLAPLUG_PJRT_INCLUDE_DIR")
KEPT_ON_HARDWARE = ("CUDA_VISIBLE_DEVICES", "XLAPLUG_SYSROOT")


def pytest_addoption(parser):
    parser.addoption("--exhaustive", action="store_true", help="Run the soak tests for longer.")


@pytest.fixture(autouse=True)
def machine(request, tmp_path_factory, monkeypatch):
    """Every test starts on a machine with no accelerator, no settings and nothing registered."""
    saved = dict(os.environ)
    staged = Machine(tmp_path_factory.mktemp("sysroot"))
    on_hardware = request.node.get_closest_marker("hardware")
    kept = KEPT + KEPT_ON_HARDWARE if on_hardware else KEPT
    for name in saved:
        if name.startswith(SETTINGS) and name not in kept:
            del os.environ[name]
    if not on_hardware:
        os.environ["XLAPLUG_SYSROOT"] = str(staged.root)
    # A Python plugin keeps its copy of the library there.
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.getbasetemp() / "cache")
    monkeypatch.setattr(discovery, "_registered", {})
    yield staged
    # Hooks write to the environment themselves, which monkeypatch would not undo.
    for name in os.environ.keys() - saved.keys():
        del os.environ[name]
    os.environ.update(saved)


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder of installed packages, for this process and its children."""
    root = tmp_path / "site"
    root.mkdir()
    monkeypatch.syspath_prepend(root)
    monkeypatch.setenv("PYTHONPATH", str(root), prepend=os.pathsep)
    return Site(root)


@pytest.fixture
def job():
    with closing(Job()) as started:
        yield started


@pytest.fixture
def network():
    with closing(Network()) as made:
        yield made


@pytest.fixture(scope="session")
def fake_builder(tmp_path_factory):
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if os.environ.get("PYTEST_XDIST_WORKER") else own
    return FakeBuilder(shared / "fake-plugin")


@pytest.fixture
def make_fake(fake_builder, tmp_path):
    numbers = itertools.count()

    def make(**macros):
        path = tmp_path / f"fake{next(numbers)}" / "libpjrt_fake.so"
        path.parent.mkdir()
        shutil.copy(fake_builder.variant(**macros), path)
        return Fake(path)

    return make


@pytest.fixture
def fake(make_fake):
    return make_fake()


@pytest.fixture(scope="session")
def handlers(tmp_path_factory):
    return build_handlers(tmp_path_factory.mktemp("handlers"))


@pytest.fixture
def gate(cpu, handlers):
    closed = Gate(cpu, handlers)
    yield closed
    closed.open()


@pytest.fixture(scope="session")
def cpu_library():
    return xlaplug.get_plugin("cpu").library_path()


@pytest.fixture(scope="session")
def cpu():
    return xlaplug.create_client("cpu", {"cpu_device_count": 4})


def wheel_folder(name):
    if name not in vendor_wheels.WHEELS:
        pytest.skip(f"there is no {name} wheel for this processor")
    if vendor_wheels.is_forbidden(name):
        pytest.skip(f"the package index forbids the {name} wheel")
    if not vendor_wheels.is_installed(name):
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("install the real plugins with: python tests/support/vendor_wheels.py")
    return vendor_wheels.FOLDER / name


@pytest.fixture
def use_wheel(monkeypatch):
    """Puts a real plugin's wheel on the path of child processes."""

    def use(name):
        folder = wheel_folder(name)
        monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        return folder

    return use


@pytest.fixture(scope="session")
def simulated_libraries(tmp_path_factory):
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if os.environ.get("PYTEST_XDIST_WORKER") else own
    return build_once(shared / "simulated-driver", wheel_folder("cuda12-runtime"))


@pytest.fixture
def simulated_driver(simulated_libraries, machine, tmp_path_factory):
    return SimulatedDriver(simulated_libraries, tmp_path_factory.mktemp("cuda") / "calls.jsonl")


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened

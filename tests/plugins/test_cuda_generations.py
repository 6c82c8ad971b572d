"""CUDA 13 does not support GPUs older than Turing, although driver 580 does."""

import pytest

import xlaplug
from support.plugins import listed
from xlaplug import errors

V100, H100 = ("Tesla V100-SXM2-16GB", 0x1DB1), ("NVIDIA H100 80GB HBM3", 0x2330)
MODELS = [
    (*V100, 12),
    ("Tesla V100S-PCIE-32GB", 0x1DF6, 12),
    ("NVIDIA TITAN V", 0x1D81, 12),
    ("Tesla P100-PCIE-16GB", 0x15F8, 12),
    ("Quadro P4000", 0x1BB1, 12),
    ("NVIDIA GeForce GTX 1080 Ti", 0x1B06, 12),
    ("Tesla M60", 0x13F2, 12),
    ("NVIDIA TITAN RTX", 0x1E02, 13),
    ("Tesla T4", 0x1EB8, 13),
    ("Quadro RTX 4000", 0x1EB1, 13),
    ("NVIDIA GeForce GTX 1660", 0x2184, 13),
    (*H100, 13),
]


@pytest.fixture(autouse=True)
def driver_580(machine):
    machine.driver("580.65.06")


def stage(machine, *gpus, nodes=None):
    """Stage a machine that hides each model or device id that is given as None."""
    for minor, (model, device) in enumerate(gpus):
        if device:
            machine.pci(0x10DE, device)
        if model:
            machine.file(
                f"proc/driver/nvidia/gpus/0000:{minor:02x}:00.0/information",
                f"Model: \t\t {model}\nDevice Minor: \t {minor}\n",
            )
    for minor in range(len(gpus)) if nodes is None else nodes:
        machine.file(f"dev/nvidia{minor}")


def check_choice(site, major):
    with pytest.raises(errors.NotFoundError, match=rf'pip install "jax\[cuda{major}\]"$') as raised:
        xlaplug.get_plugin("cuda").library_path()
    assert raised.value.requirement == f"jax[cuda{major}]"
    # These files are empty, so loading either would fail.
    files = {n: site.file(f"jax_plugins/xla_cuda{n}/xla_cuda_plugin.so") for n in (12, 13)}
    assert listed()["cuda"].library == str(files[major])


@pytest.mark.parametrize("source", ["name", "id", "id without proc"])
@pytest.mark.parametrize(("model", "device", "major"), MODELS)
def test_one_gpu(machine, site, model, device, major, source):
    shown = {"name": (model, None), "id": ("Unknown", device), "id without proc": (None, device)}
    stage(machine, shown[source])
    check_choice(site, major)


@pytest.mark.parametrize(("nodes", "major"), [([0, 1], 12), ([1], 12), ([0], 13), ([], 12)])
def test_the_oldest_gpu_that_the_process_may_open_decides(machine, site, nodes, major):
    stage(machine, H100, V100, nodes=nodes)
    check_choice(site, major)


def test_an_old_display_card_that_the_driver_does_not_run(machine, site):
    stage(machine, H100, (None, 0x128B), nodes=[0])
    check_choice(site, 13)

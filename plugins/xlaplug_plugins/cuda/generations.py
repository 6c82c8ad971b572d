"""Decides from the file system which major version of CUDA the driver and the GPUs can run."""

import re

from xlaplug_plugins.cuda import gpus

# NVIDIA numbers its GPUs in order of generation: Volta's end at 0x1DF6, and Turing's start here.
_FIRST_TURING_ID = 0x1E00
# The model names from Kepler to Volta. Some sandboxes show the driver's files but no PCI bus.
_MODEL_BEFORE_TURING = re.compile(
    r"\b(G?V100|G?P100\b|(Tesla|Quadro|GRID) [KMP]\d|TITAN [VX]|GTX? (\d{3}|10\d\d)(?!\d))",
    re.IGNORECASE,
)


def needs_cuda_12() -> bool:
    """CUDA 13 needs driver 580, and compute capability 7.5, which came with Turing."""
    return 0 < (gpus.driver_major_version() or 0) < gpus.MIN_DRIVERS[13] or has_old_gpu()


def has_old_gpu() -> bool:
    """CUDA_VISIBLE_DEVICES is ignored, so that all of a host's ranks choose the same library."""
    old = {pci.address for pci in gpus.pci_devices() if 0 < pci.device < _FIRST_TURING_ID}
    models = gpus.models_by_address()
    if not models:
        return bool(old)
    return any(
        address in old or _MODEL_BEFORE_TURING.search(model) for address, model in models.items()
    )

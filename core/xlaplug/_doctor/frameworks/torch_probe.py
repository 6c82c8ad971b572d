"""Checks a torch that has no torch_xla. It is imported only if a fault is likely."""

import os
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import ExitStack

from packaging.version import Version

from xlaplug._doctor.frameworks import diagnosis
from xlaplug._doctor.frameworks.child import FrameworkChild
from xlaplug._doctor.frameworks.history import SUPPORTS_NUMPY_2
from xlaplug._doctor.frameworks.owners import Owners
from xlaplug._doctor.inventory import Inventory
from xlaplug.checks._finding import Finding


def check_torch(inventory: Inventory, variables: Mapping[str, str]) -> Iterator[Finding]:
    owners = Owners(inventory)
    torch, numpy = map(inventory.packages.get, ("torch", "numpy"))
    if not torch or not owners.locations("torch"):
        return
    is_old = torch.version < Version(SUPPORTS_NUMPY_2["torch"])
    if not (is_old and numpy and numpy.version.major >= 2) and _links(
        owners, inventory.request.timeout
    ):
        return
    with ExitStack() as stack:
        child = FrameworkChild(inventory, variables, stack, {"module": "torch"})
        if not child.answers.get("finished"):
            failure = child.failure()
            message = f"`import torch` fails: {failure.summary}"
            fix = diagnosis.see_output("import torch")
            # JAX and the plugins do without torch.
            finding = Finding("torch-import-failed", "warning", message, fix)
            causes = diagnosis.causes_of(failure, owners)
            yield from diagnosis.explained(finding, failure, causes, owners)
        yield from diagnosis.survived_faults(child, "torch")


def _links(owners: Owners, timeout: float | None) -> bool:
    """Have glibc resolve torch's libraries and symbols, as `ldd -r` does. None of them runs."""
    folder, tag = owners.locations("torch")[0].parent, "".join(owners.python.version.split(".")[:2])
    if not (extension := next(folder.glob(f"_C.cpython-{tag}*.so"), None)):
        return False
    # LD_PRELOAD cannot hold a path that has a space, so the path is relative.
    preloaded = f"{os.environ.get('LD_PRELOAD', '')} ./{extension.name}"
    tracing = {"LD_TRACE_LOADED_OBJECTS": "1", "LD_WARN": "1", "LD_BIND_NOW": "1"}
    result = subprocess.run(
        [os.path.abspath(owners.python.executable), "-c", ""],
        env={**os.environ, **tracing, "LD_PRELOAD": preloaded},
        cwd=folder,
        capture_output=True,
        timeout=timeout,
    )
    return not (result.returncode or result.stderr or b"not found" in result.stdout)

"""Runs hardware_report.py on the simulated driver, in an environment without the CPU wheel.

Run it with a Python that has xlaplug, its test extra and its build tools, after
tests/support/vendor_wheels.py. Its arguments are passed on.
"""

import os
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support import vendor_wheels
from support.machine import Machine
from support.simulated_driver import SimulatedDriver, build_once
from xlaplug import layer

# What a machine with a GPU may lack.
LEFT_OUT = ("xlaplug", "xla_plugins", "xla_cpu_pjrt", "xdist", "pynvml", "nvidia_ml")


def python_without_cpu_wheel(prefix: Path) -> Path:
    venv.create(prefix, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": str(prefix)}))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not any(name in entry.name for name in LEFT_OUT):
            (site / entry.name).symlink_to(entry)
    return prefix / "bin/python"


def main() -> int:
    wheel, runtime = "cuda12-jax", "cuda12-runtime"
    if not all(map(vendor_wheels.is_installed, (wheel, runtime))):
        sys.exit("The CUDA wheels are missing. Run: python tests/support/vendor_wheels.py")
    with tempfile.TemporaryDirectory(prefix="xlaplug-rehearsal-") as folder:
        scratch = Path(folder)
        machine = Machine(scratch / "sysroot")
        machine.root.mkdir()
        os.environ["XLAPLUG_SYSROOT"] = str(machine.root)
        os.environ["PYTHONPATH"] = str(vendor_wheels.FOLDER.absolute() / wheel)
        built = build_once(scratch / "driver", vendor_wheels.FOLDER / runtime)
        SimulatedDriver(built, scratch / "calls.jsonl").install(machine, gpus=1)
        python = python_without_cpu_wheel(scratch / "env")
        script = Path(__file__).with_name("hardware_report.py")
        return subprocess.call([python, script, "--header", layer.include_path(), *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())

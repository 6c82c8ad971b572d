"""Builds the simulated NVIDIA libraries, sets them up for child processes, and reads their log."""

import fcntl
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support.fake import cxx

SOURCES = Path(__file__).parents[1] / "simulated_driver"

# The plugin launches a kernel through either of these.
LAUNCHES = ("cuLaunchKernel", "cuLaunchKernelEx")

# The source of each library. Those with {} in the name are built for CUDA 12 and for CUDA 13.
_LIBRARIES = {
    "libnvidia-ml.so.1": "nvml.cc",
    "libcudart.so.{}": "cudart.cc",
    "libcublas.so.{}": "cublas.cc",
    "libcublasLt.so.{}": "cublas.cc",
    "libcudnn.so.9": "cudnn.cc",
    "libnccl.so.2": "nccl.cc",
    "libcufft.so.11": "versions.cc",
    "libcufft.so.12": "versions.cc",
    "libcupti.so.{}": "cupti.cc",
    "libcusparse.so.12": "versions.cc",
}


def build_once(folder, runtime_wheel):
    """Build the libraries once for all the processes of a test run, which share the folder."""
    with open(folder.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "python").exists():
            _build(folder, runtime_wheel / "nvidia/cuda_runtime/include")
            (folder / "python").mkdir()
            shutil.copy(SOURCES / "sitecustomize.py", folder / "python")
    return folder


def _build(folder, headers):
    """Fills `driver` and `toolkit` under the folder, as NVIDIA ships the two apart."""
    # The log takes integers of any width and sign.
    flags = ["-isystem", headers, "-pthread", "-Wno-narrowing"]
    driver, toolkit, objects = (folder / name for name in ("driver", "toolkit", "objects"))
    for part in (driver, toolkit, objects):
        part.mkdir(parents=True, exist_ok=True)

    def compiled(source, *more):
        cxx(*flags, *more, "-c", source, "-o", objects / f"{source.stem}.o")
        return objects / f"{source.stem}.o"

    def link(path, *inputs):
        cxx(*flags, "-shared", f"-Wl,-soname,{path.name}", *inputs, *common, "-o", path)

    common = [compiled(SOURCES / name, "-fvisibility=hidden") for name in ("calls.cc", "gpus.cc")]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        link(driver / "libcuda.so.1", *pool.map(compiled, SOURCES.glob("libcuda/*.cc")))
    for pattern, source in _LIBRARIES.items():
        for name, major in {pattern.format(major): major for major in (12, 13)}.items():
            needs = [driver / "libcuda.so.1"] if source in ("cudart.cc", "cupti.cc") else []
            path = (driver if source == "nvml.cc" else toolkit) / name
            link(path, f"-DCUDA_MAJOR={major}", SOURCES / source, *needs)


class SimulatedDriver:
    """Its settings are variables, so they hold for the child processes that start afterwards."""

    def __init__(self, built, log):
        self.driver, self.toolkit = built / "driver", built / "toolkit"
        self._python, self._log = built / "python", log
        log.touch()
        self.set(log=log)

    def install(self, machine, gpus=2):
        """Gives the staged machine that many GPUs, and puts every library on the search path."""
        for folder in machine.root.iterdir():
            shutil.rmtree(folder)
        machine.gpus(gpus)
        machine.driver("580.65.06")
        self.set(gpus=gpus)
        _prepend("LD_LIBRARY_PATH", self.driver, self.toolkit)
        _prepend("PYTHONPATH", self._python)

    def set(self, **settings):
        """Set gpus, memory_mib, held_mib, delay_ms (of a copy), kernel_ms, version (as 12090) or
        capability (as 90).
        """
        for name, value in settings.items():
            os.environ[f"SIMULATED_CUDA_{name.upper()}"] = str(value)

    def fail(self, **outcomes):
        """Make each named function return that status. "kill" or "crash" ends the process."""
        self.set(fail=",".join(f"{name}={outcome}" for name, outcome in outcomes.items()))

    def calls(self, *names):
        """Return the calls of these functions so far, each with `call`, `pid` and its details."""
        lines = self._log.read_text().splitlines(keepends=True)
        logged = (json.loads(line) for line in lines if line.endswith("\n"))
        return [call for call in logged if call["call"] in names]


def _prepend(variable, *folders):
    os.environ[variable] = os.pathsep.join(map(str, filter(None, (*folders, os.getenv(variable)))))

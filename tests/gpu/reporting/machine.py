"""Prints the GPUs, the driver and the packages as JSON. It is a child, as a driver may hang."""

import ctypes
import json
import os
import platform
import re
from importlib import metadata
from pathlib import Path

_PACKAGES = re.compile(r"(jax|jaxlib|jax-cuda.*|nvidia-.*|numpy|ml-dtypes|xla-cpu-pjrt)")
_COMPUTE_CAPABILITY = (75, 76)


def packages() -> str:
    found: dict[str, str] = {}
    for package in metadata.distributions():
        found.setdefault((package.metadata["Name"] or "").replace("_", "-"), package.version)
    return ", ".join(f"{x} {found[x]}" for x in sorted(found) if _PACKAGES.fullmatch(x)) or "none"


def kernel_driver() -> str:
    path = Path(os.environ.get("XLAPLUG_SYSROOT") or "/", "proc/driver/nvidia/version")
    release = re.search(r"\d{3}(\.\d+)+", path.read_text()) if path.exists() else None
    return release[0] if release else "unknown release"


def driver_and_gpus() -> dict[str, str]:
    cuda = ctypes.CDLL("libcuda.so.1")

    def call(function: str, *arguments: object) -> None:
        if status := getattr(cuda, function)(*arguments):
            raise OSError(f"{function} failed with CUDA error {status}")

    def number(function: str, *arguments: int) -> int:
        answer = ctypes.c_int()
        call(function, ctypes.byref(answer), *arguments)
        return answer.value

    call("cuInit", 0)
    gpus = []
    for index in range(number("cuDeviceGetCount")):
        device = number("cuDeviceGet", index)
        name, memory = ctypes.create_string_buffer(256), ctypes.c_size_t()
        call("cuDeviceGetName", name, len(name), device)
        call("cuDeviceTotalMem_v2", ctypes.byref(memory), device)
        major, minor = (number("cuDeviceGetAttribute", x, device) for x in _COMPUTE_CAPABILITY)
        gpus.append(f"{name.value.decode()} ({memory.value >> 20} MiB, capability {major}.{minor})")
    major, minor = divmod(number("cuDriverGetVersion") // 10, 100)
    return {"GPU": "; ".join(gpus), "Driver": f"{kernel_driver()}, for CUDA {major}.{minor}"}


def main() -> None:
    host = f"{platform.machine()}, {os.cpu_count()} cores, Linux {platform.release()}"
    facts = {"Host": host, "Python": platform.python_version(), "Packages": packages()}
    try:
        facts = driver_and_gpus() | facts
    except OSError as failure:
        facts = {"GPU": "", "Driver": str(failure)} | facts
    print(json.dumps(facts))


if __name__ == "__main__":
    main()

"""Queries NVIDIA's libraries. Each function runs in a child process, and creates no GPU context."""

import ctypes
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any

Report = Callable[..., None]

_CAPABILITY_ATTRIBUTES = (75, 76)


def ask_driver(report: Report, path: str) -> None:
    cuda = ctypes.CDLL(path)

    def read(function: str, *arguments: int) -> int | None:
        value = ctypes.c_int()
        call = getattr(cuda, function, None)
        return value.value if call and call(ctypes.byref(value), *arguments) == 0 else None

    report(cuda_version=read("cuDriverGetVersion"))
    report(status=(status := cuda.cuInit(0)))
    gpus = []
    for index in range((read("cuDeviceGetCount") or 0) if status == 0 else 0):
        uuid = ctypes.create_string_buffer(16)
        with suppress(AttributeError):
            cuda.cuDeviceGetUuid(uuid, index)
        capability = [read("cuDeviceGetAttribute", x, index) or 0 for x in _CAPABILITY_ATTRIBUTES]
        gpus.append({"uuid": uuid.raw.hex(), "capability": capability})
    report(gpus=gpus)


def ask_nvml(report: Report, path: str) -> None:
    nvml = ctypes.CDLL(path)
    report(loaded=True)
    report(status=(status := nvml.nvmlInit_v2()))
    nvml.nvmlErrorString.restype = ctypes.c_char_p
    report(meaning=nvml.nvmlErrorString(status).decode())


def ask_memory(report: Report) -> None:
    nvml = import_module("pynvml")
    nvml.nvmlInit()
    gpus = []
    for index in range(nvml.nvmlDeviceGetCount()):
        # A GPU that shares the host's memory, or is split by MIG, rejects some of these calls.
        with suppress(nvml.NVMLError):
            handle = nvml.nvmlDeviceGetHandleByIndex(index)
            memory = nvml.nvmlDeviceGetMemoryInfo(handle)
            gpu: dict[str, Any] = {"index": index, "free": memory.free, "total": memory.total}
            gpus.append(gpu)
            with suppress(nvml.NVMLError):
                gpu["uuid"] = nvml.nvmlDeviceGetUUID(handle).removeprefix("GPU-").replace("-", "")
            users = nvml.nvmlDeviceGetComputeRunningProcesses(handle)
            gpu["holders"] = [[user.pid, user.usedGpuMemory or 0] for user in users]
    report(gpus=gpus)


def ask_loader(report: Report, path: str) -> None:
    try:
        ctypes.CDLL(path)
    except OSError as failure:
        report(refusal=str(failure))


def ask_version(report: Report, path: str) -> None:
    library = ctypes.CDLL(path)
    name = path.rpartition("/")[2].partition(".so")[0]
    if name == "libcudnn":
        library.cudnnGetVersion.restype = ctypes.c_size_t
        number = library.cudnnGetVersion()
        major, rest = divmod(number, 10000 if number >= 90000 else 1000)
        report(version=[major, *divmod(rest, 100)])
        if hasattr(library, "cudnnGetCudartVersion"):
            report(runtime=library.cudnnGetCudartVersion() // 1000)
    elif name == "libnccl":
        code = ctypes.c_int()
        if library.ncclGetVersion(ctypes.byref(code)) == 0:
            major, rest = divmod(code.value, 10000 if code.value >= 20900 else 1000)
            report(version=[major, *divmod(rest, 100)])
    else:
        parts = ctypes.c_int(), ctypes.c_int()
        if library[f"{name.removeprefix('lib')}Version"](*map(ctypes.byref, parts)) == 0:
            report(version=[part.value for part in parts])

"""Describes GPUs, so that programs can be compiled without one. The figures are XLA's own."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from xlaplug import TopologySpec, errors, host

_GPUS_PER_HOST = 8


class _Gpu(NamedTuple):
    capability: tuple[int, int]
    memory: int
    gigabytes_per_second: int
    l2_mebibytes: float
    gigahertz: float
    cores: int
    fpus_per_core: int
    threads_per_core: int
    shared_kibibytes_per_core: int
    shared_kibibytes_per_block: int


_GPUS = {
    "v100": _Gpu((7, 0), 16935682048, 898, 6, 1.53, 80, 64, 2048, 96, 96),
    "a100-40gb": _Gpu((8, 0), 42298834944, 1555, 40, 1.41, 108, 64, 2048, 164, 163),
    "a100": _Gpu((8, 0), 85100068864, 2039, 40, 1.41, 108, 64, 2048, 164, 163),
    "a6000": _Gpu((8, 6), 51041271808, 768, 6, 1.8, 84, 128, 1536, 100, 99),
    "h100": _Gpu((9, 0), 84942979072, 3352, 50, 1.98, 132, 128, 2048, 228, 227),
    "h200": _Gpu((9, 0), 151397597184, 4800, 50, 1.98, 132, 128, 2048, 228, 227),
    "b200": _Gpu((10, 0), 191502876672, 7672, 126.5, 1.965, 148, 128, 2048, 228, 227),
}


def describe(name: str) -> TopologySpec:
    """Describe `MODEL[:COUNT]`. MODEL may also be a file with a GpuTargetConfigProto as text."""
    match = re.fullmatch(r"(.*):(\d{1,6})", name)
    model, count = match.groups() if match else (name, "1")
    gpu = _GPUS.get(model.lower().removesuffix("-80gb"))
    config = _config_of(model.upper(), gpu) if gpu else _read_config(model)
    hosts, remainder = divmod(int(count), _GPUS_PER_HOST)
    if bool(hosts) == bool(remainder):
        raise errors.InvalidArgumentError(
            f"{name} has {count} GPUs.",
            hint=f"Give 1 to {_GPUS_PER_HOST}, or a multiple of {_GPUS_PER_HOST}.",
        )
    memory = re.search(r"device_memory_size:\s*(\d+)", config)
    # The topology is groups x hosts per group x GPUs per host. A group shares a fast interconnect.
    options = {"target_config": config, "topology": f"{hosts or 1}x1x{remainder or _GPUS_PER_HOST}"}
    return TopologySpec("", options, int(memory[1]) if memory else None)


def _read_config(path: str) -> str:
    try:
        return host.decode_text(Path(os.path.expanduser(path)).read_bytes())
    except OSError:
        raise errors.NotFoundError(
            f"{path!r} is neither a known GPU nor a readable file.",
            hint=f"Use one of {', '.join(_GPUS)}, as in h100:8, or a file that holds XLA's "
            "GpuTargetConfigProto as text.",
        ) from None


def _config_of(model: str, gpu: _Gpu) -> str:
    major, minor = gpu.capability
    return f"""
        gpu_device_info {{
          cuda_compute_capability {{ major: {major} minor: {minor} }}
          device_memory_size: {gpu.memory}
          memory_bandwidth: {gpu.gigabytes_per_second * 10**9}
          l2_cache_size: {int(gpu.l2_mebibytes * 2**20)}
          clock_rate_ghz: {gpu.gigahertz}
          core_count: {gpu.cores}
          fpus_per_core: {gpu.fpus_per_core}
          threads_per_core_limit: {gpu.threads_per_core}
          shared_memory_per_core: {gpu.shared_kibibytes_per_core * 1024}
          shared_memory_per_block_optin: {gpu.shared_kibibytes_per_block * 1024}
          shared_memory_per_block: 49152
          threads_per_block_limit: 1024 threads_per_warp: 32
          registers_per_core_limit: 65536 registers_per_block_limit: 65536
          block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
        }}
        platform_name: "CUDA"
        device_description_str: "NVIDIA {model}"
    """

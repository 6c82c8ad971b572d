import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from xlaplug import DevicePlugin, Option, TopologySpec, World, errors, host
from xlaplug_plugins.cuda import generations, gpus, mig, nvidia_wheels, topologies
from xlaplug_plugins.cuda.options import SCHEMA, check_devices, validate, warn_of_missing_devices

if TYPE_CHECKING:
    from xlaplug import Client
    from xlaplug.checks import Check, Checkup, Finding


class CudaPlugin(DevicePlugin):
    """Runs on NVIDIA GPUs. The library comes from JAX's or OpenXLA's wheel for CUDA 12 or 13."""

    priority = 200
    option_schema = SCHEMA
    aliases = ("gpu",)
    library_patterns = ("xla_cuda_plugin*.so",)
    package_patterns = ("nvidia-cu[bdfrs]*", "nvidia-nccl*", "nvidia-nv[jsv]*")
    other_variables = ("CUDA_VISIBLE_DEVICES", "GPU_NUM_DEVICES", "TF_FORCE_UNIFIED_MEMORY")
    probe_topology = ("", MappingProxyType({"target_config": "", "topology": "1x1x1"}))
    allocator_defaults = MappingProxyType(
        {"allocator": "default", "memory_fraction": 0.75, "preallocate": True}
    )
    # XLA makes one set of GPU executors for the process, and gives it to every later client.
    process_wide_options = ("visible_devices",)
    dlpack_device_type = 2
    # A caller may pass its own store and num_nodes. Then no variable shows that there is a job.
    _has_peers = False

    def library_candidates(self) -> Mapping[str, Path]:
        """Return the installed libraries by origin, with the newest usable CUDA first."""
        return nvidia_wheels.plugin_libraries((12, 13) if generations.needs_cuda_12() else (13, 12))

    def library_path(self) -> str:
        for library in self.library_candidates().values():
            return str(library)
        major = 13 if gpus.driver_major_version() and not generations.needs_cuda_12() else 12
        raise errors.NotFoundError(
            nvidia_wheels.unusable_plugin() or "The CUDA plugin's library is not installed.",
            hint=f'Run: pip install "jax[cuda{major}]"',
            requirement=f"jax[cuda{major}]",
        )

    def physical_chip_count(self) -> int:
        return gpus.usable_count()

    def client_create_options(self) -> dict[str, Any]:
        world = World.from_env()
        options = {option.name: option.from_env() for option in SCHEMA} | {
            "platform_name": "gpu",
            "node_id": world.rank,
            "num_nodes": world.size,
            "visible_devices": _own_devices(world),
        }
        return {name: value for name, value in options.items() if value is not None}

    def validate_options(self, options: Mapping[str, Any]) -> None:
        validate(options, 0 if gpus.is_wsl() else max(gpus.visible_count(), gpus.usable_count()))

    def validate_without_store(self, options: Mapping[str, Any]) -> None:
        if options.get("num_nodes", 1) > 1 and not options.get("enable_mock_nccl"):
            raise errors.InvalidArgumentError(
                "num_nodes is above 1, which needs the coordinator, but this is not a job's rank.",
                hint="Leave num_nodes out, and set WORLD_SIZE instead.",
                options=["num_nodes"],
            )

    def validate_client(self, client: "Client") -> None:
        # Only XLA's own GPU client numbers its devices as CUDA does.
        if client.platform_name != "cuda":
            return
        self._has_peers |= client.create_options.get("num_nodes", 1) != 1
        opened = [device.local_hardware_id for device in client.devices]
        if isinstance(requested := client.create_options.get("visible_devices"), list):
            check_devices(requested, opened)
        else:
            warn_of_missing_devices(gpus.count_in_running_driver() or 0, opened)

    def probe_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        single_node = {"node_id": 0, "num_nodes": 1} if self.requires_xla_coordinator() else {}
        # The probe does not preallocate, because a running job may need the memory.
        return {"preallocate": False, **single_node}

    def probe_variables(self) -> dict[str, str]:
        variables = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "CUDA_CACHE_DISABLE": "1"}
        # NCCL gives its reasons only at this level. An empty name keeps them out of a file.
        if (host.getenv("NCCL_DEBUG") or "").upper() not in ("INFO", "TRACE"):
            variables["NCCL_DEBUG"] = "WARN"
        dumps = filter(host.getenv, ("NCCL_TOPO_DUMP_FILE", "NCCL_GRAPH_DUMP_FILE"))
        return variables | {"NCCL_DEBUG_FILE": ""} | dict.fromkeys(dumps, os.devnull)

    def doctor_checks(self) -> "Sequence[Check]":
        from xlaplug_plugins.cuda.checks import CHECKS

        return CHECKS

    def explain_failure(self, checkup: "Checkup", output: str) -> "Iterable[Finding]":
        from xlaplug_plugins.cuda.checks.failures import explain

        return explain(checkup, output)

    def requires_xla_coordinator(self) -> bool:
        return World.from_env().size > 1

    def host_index(self) -> int:
        world = World.from_env()
        # Division is wrong if hosts have unequal numbers of ranks, or get ranks round-robin.
        node = "SLURM_NODEID" if world.sources["rank"].startswith("SLURM") else "GROUP_RANK"
        value = Option(node, int, minimum=0, env=node).from_env()
        return value if isinstance(value, int) else world.rank // world.local_size

    def configure_multiprocess(self, local_rank: int, local_world_size: int) -> None:
        # A whole GPU is chosen by an option, so that others stay visible for peer-to-peer copies.
        if local_world_size > 1:
            is_new_process = "_XLAPLUG_PLANNING" in os.environ
            mig.keep_own_instance(local_rank, is_new_process)
            if is_new_process:
                # xlaplug's start-up hook in JAX reads this, and limits the rank to its own GPU.
                os.environ["_XLAPLUG_GPUS_AT_LAUNCH"] = os.getenv("CUDA_VISIBLE_DEVICES", "all")
        with suppress(errors.InvalidArgumentError):
            world = World.from_env()
            # Do not set the variables needlessly, because they would override a child's own.
            if (world.local_rank, world.local_size) == (local_rank, local_world_size):
                return
        os.environ["PJRT_LOCAL_PROCESS_RANK"] = str(local_rank)
        os.environ["PJRT_LOCAL_PROCESS_COUNT"] = str(local_world_size)

    def assigned_chip(self, world: World) -> str | None:
        value = host.getenv("XLAPLUG_CUDA_VISIBLE_DEVICES")
        if value or not (own := _own_devices(world)):
            return value
        listed = gpus.visible_entries() or []
        return listed[own[0]] if own[0] < len(listed) else str(own[0])

    def before_load(self, library: Path) -> None:
        # JAX does the same. Otherwise every client logs a dozen lines when it starts.
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1")
        nvidia_wheels.preload(library)

    def compile_flags(self, library: Path) -> dict[str, str | bool]:
        flags: dict[str, str | bool] = {}
        if self._has_peers or self.requires_xla_coordinator():
            # With sharded autotuning, ranks wait a day for a rank that has the program cached.
            flags["xla_gpu_shard_autotuning"] = False
        # By default XLA prefers a system toolkit to the wheel, even if its version differs.
        if folder := nvidia_wheels.toolkit_folder(library):
            flags["xla_gpu_cuda_data_dir"] = str(folder)
        user_flags = os.environ.get("XLA_FLAGS", "")
        return {name: value for name, value in flags.items() if name not in user_flags}

    def known_failures_of(self, library: Path) -> dict[str, str]:
        from xlaplug_plugins.cuda.known_failures import of_library

        return {**of_library(library), **self.known_failures}

    def describe_topology(self, name: str) -> TopologySpec:
        return topologies.describe(name)


def _own_devices(world: World) -> list[int] | None:
    if world.local_size == 1:
        return None
    # A scheduler that gives each task one GPU shows it to that task as number 0.
    listed = gpus.visible_entries()
    return [0 if listed and len(listed) == 1 else world.local_rank]

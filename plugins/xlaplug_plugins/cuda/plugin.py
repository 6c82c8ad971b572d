import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import xlaplug
from xlaplug import DevicePlugin, Option, TopologySpec, errors, host
from xlaplug_plugins.cuda import generations, gpus, nvidia_wheels
from xlaplug_plugins.cuda.options import SCHEMA, check_devices, validate, warn_of_missing_devices

if TYPE_CHECKING:
    from xlaplug.checks import Check, Checkup, Finding


class CudaPlugin(DevicePlugin):
    """The plugin `cuda`, or `gpu`: NVIDIA GPUs, through JAX's or OpenXLA's wheel.

    The `cuda` and `cuda13` extras install the library. If it is too old for an option, its error
    names the option. docs/hardware.md explains memory, and GPUs in a job.
    """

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
        """Return the installed libraries by origin, with the newest usable CUDA first.

        CUDA 13 comes first unless the driver is older than 580, or a GPU that the process may open
        is older than Turing (compute capability 7.5), as a V100 is. `CUDA_VISIBLE_DEVICES` does not
        change the order. WSL shows neither the driver's version nor the GPU's model, so install
        only one library there.
        """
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
        """Count the GPUs from the file system, without starting the driver.

        The first case that applies gives the GPUs. `CUDA_VISIBLE_DEVICES` then selects among them,
        by index, by `GPU-` UUID or its prefix, or by `MIG-` name.

        - `GPU_NUM_DEVICES` is set: its value.
        - `/dev/nvidiaN` nodes exist: the driver's GPUs that have a node, so a container counts only
          its own. GPUs that a cgroup blocks are left out.
        - WSL: one, if Windows supplies libcuda. Its single node does not show the count, so set
          `GPU_NUM_DEVICES` if there are more.
        - The driver is loaded, with no nodes: on a host all of its GPUs, because nodes are created
          on first use. In a container, none.
        - No driver: on a host, the GPUs on the PCI bus. In a container, none.
        """
        return gpus.usable_count()

    def client_create_options(self) -> dict[str, Any]:
        """Return the options that variables set, with this rank's place in the job and its GPU.

        A process that is alone on its host sees every GPU. If a host runs several, each gets
        `visible_devices=[local rank]`, or `[0]` if `CUDA_VISIBLE_DEVICES` names just one GPU.
        """
        world = xlaplug.World.from_env()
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

    def validate_client(self, client: "xlaplug.Client") -> None:
        """Refuse a client that did not get its `visible_devices`.

        Without that option, warn if the client has fewer GPUs than CUDA shows.
        """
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
        """Return whether the job has several processes."""
        return xlaplug.World.from_env().size > 1

    def host_index(self) -> int:
        world = xlaplug.World.from_env()
        # Division is wrong if hosts have unequal numbers of ranks, or get ranks round-robin.
        node = "SLURM_NODEID" if world.sources["rank"].startswith("SLURM") else "GROUP_RANK"
        value = Option(node, int, minimum=0, env=node).from_env()
        return value if isinstance(value, int) else world.rank // world.local_size

    def configure_multiprocess(self, local_rank: int, local_world_size: int) -> None:
        """Record the local rank, and give the process its own MIG instance if it has one.

        If `CUDA_VISIBLE_DEVICES` lists several devices and one is a `MIG-` name, each rank keeps
        only its own entry and uses device 0. `xlaplug launch` sets that before the rank starts.
        Under another launcher `create_client` sets it, and raises an error if CUDA has already
        started with fewer devices than are listed.
        """
        # A whole GPU is chosen by an option, so that others stay visible for peer-to-peer copies.
        if local_world_size > 1:
            from xlaplug_plugins.cuda import mig

            is_new_process = "_XLAPLUG_PLANNING" in os.environ
            mig.keep_own_instance(local_rank, is_new_process)
            if is_new_process:
                # xlaplug's start-up hook in JAX reads this, and limits the rank to its own GPU.
                os.environ["_XLAPLUG_GPUS_AT_LAUNCH"] = os.getenv("CUDA_VISIBLE_DEVICES", "all")
        with suppress(errors.InvalidArgumentError):
            world = xlaplug.World.from_env()
            # Do not set the variables needlessly, because they would override a child's own.
            if (world.local_rank, world.local_size) == (local_rank, local_world_size):
                return
        os.environ["PJRT_LOCAL_PROCESS_RANK"] = str(local_rank)
        os.environ["PJRT_LOCAL_PROCESS_COUNT"] = str(local_world_size)

    def assigned_chip(self, world: "xlaplug.World") -> str | None:
        value = host.getenv("XLAPLUG_CUDA_VISIBLE_DEVICES")
        if value or not (own := _own_devices(world)):
            return value
        listed = gpus.visible_entries() or []
        return listed[own[0]] if own[0] < len(listed) else str(own[0])

    def before_load(self, library: Path) -> None:
        """Preload NVIDIA's libraries that are installed as wheels, and hide informational logs.

        Like JAX, this leaves `TF_CPP_MIN_LOG_LEVEL=1` set if the variable had no value.
        """
        # JAX does the same. Otherwise every client logs a dozen lines when it starts.
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1")
        nvidia_wheels.preload(library)

    def compile_flags(self, library: Path) -> dict[str, str | bool]:
        """Prefer the wheel's ptxas and libdevice, and turn off sharded autotuning in a job.

        A flag in `XLA_FLAGS` wins, so `--xla_gpu_cuda_data_dir=FOLDER` selects a system toolkit.
        Plugin 0.4.38 picks its ptxas before it reads a compile's flags, so it uses one on `PATH`
        unless `XLA_FLAGS` has that flag. `xla_gpu_shard_autotuning` is off because ranks that share
        the work would wait a day for one that has the program in its cache.
        """
        flags: dict[str, str | bool] = {}
        if self._has_peers or self.requires_xla_coordinator():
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
        from xlaplug_plugins.cuda import topologies

        return topologies.describe(name)


def _own_devices(world: "xlaplug.World") -> list[int] | None:
    if world.local_size == 1:
        return None
    # A scheduler that gives each task one GPU shows it to that task as number 0.
    listed = gpus.visible_entries()
    return [0 if listed and len(listed) == 1 else world.local_rank]

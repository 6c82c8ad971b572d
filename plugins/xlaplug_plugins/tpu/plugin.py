import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import xlaplug
from xlaplug import DevicePlugin, Option, TopologySpec, errors, host
from xlaplug_plugins.tpu import chips
from xlaplug_plugins.tpu.slice import BOUNDS_VARIABLES, Slice, parse_index, read_bounds

if TYPE_CHECKING:
    from xlaplug.checks import Check, Checkup, Finding

_SCHEMA = (
    Option(
        "ml_framework_name",
        str,
        "The framework's name, for libtpu's records. The default is xlaplug.",
    ),
    Option("ml_framework_version", str, "The framework's version. The default is xlaplug's."),
    Option(
        "max_inflight_computations",
        int,
        "How many programs may be queued on a device.",
        minimum=1,
        env=("XLA_TPU_MAX_INFLIGHT_COMPUTATIONS",),
    ),
    Option("pinned_host_allocation_mode", str, "With recycle, premapped buffers are used again."),
    Option("premapped_buffer_size", int, "Bytes of host memory to map for transfers.", minimum=0),
    Option("maximum_premapped_buffer_size_for_transfers_in_bytes", int, minimum=0),
    Option("num_premapped_partitions", int, "How many parts the premapped buffer has.", minimum=0),
    Option("use_tf_pjrt_client", int),
    Option("use_global_tpu_system", bool),
    Option("tpu_allow_async_allocations", bool),
    Option("executable_compatibility_check_on_deserialization", bool),
    Option("throttle_low_priority_host_transfers", bool),
    Option("skip_megascale_pjrt_client", bool, "Do without the client that spans several slices."),
)


class TpuPlugin(DevicePlugin):
    """The plugin `tpu`: Cloud TPUs, through libtpu. It is untested on a TPU.

    The library is `TPU_LIBRARY_PATH` if that is set, and otherwise comes from the `tpu` extra.
    docs/hardware.md explains slices and the metadata service. XLA names the options that have no
    description here, but does not document them.
    """

    priority = 300
    option_schema = _SCHEMA
    library_patterns = ("libtpu*",)
    flag_variables = ("XLA_FLAGS", "LIBTPU_INIT_ARGS")
    package_patterns = ("libtpu*",)
    other_variables = (
        *BOUNDS_VARIABLES,
        "TPU_LIBRARY_PATH",
        "TPU_VISIBLE_CHIPS",
        "TPU_SKIP_MDS_QUERY",
    )
    probe_topology = ("v5e:2x2", MappingProxyType({}))
    # A TPU has little memory for the list of a program's arguments. This is JAX's limit.
    max_flat_parameters = 2000

    def library_candidates(self) -> Mapping[str, Path]:
        found: dict[str, Path] = {}
        if override := host.getenv("TPU_LIBRARY_PATH"):
            found["TPU_LIBRARY_PATH"] = Path(os.path.expanduser(override))
        # The package is not imported, because that prints text and changes TPU_LIBRARY_PATH.
        for library in host.find_installed("libtpu/libtpu.so"):
            found.setdefault("wheel libtpu", library)
        return found

    def library_path(self) -> str:
        library = next(iter(self.library_candidates().values()), None)
        if library and os.path.isfile(library):
            return str(library)
        if host.getenv("TPU_LIBRARY_PATH"):
            raise errors.NotFoundError(
                f"TPU_LIBRARY_PATH is {library}, which is not a file.",
                hint="Correct or unset it.",
                variable="TPU_LIBRARY_PATH",
            )
        raise errors.NotFoundError(
            "libtpu is not installed.", hint='Run: pip install "jax[tpu]"', requirement="jax[tpu]"
        )

    def physical_chip_count(self) -> int:
        """Count the chips, from v2 to TPU8, by their PCI ids.

        Each half of a TPU7x chip counts as one. If `TPU_VISIBLE_CHIPS` is set, the count is at most
        its length.
        """
        count = chips.chip_count()
        return min(count, len(chips.visible_entries()) or count)

    def host_index(self) -> int:
        return Slice().host_index()

    def client_create_options(self) -> dict[str, Any]:
        return {"ml_framework_name": "xlaplug", "ml_framework_version": xlaplug.__version__}

    def configure_single_process(self) -> None:
        """Limit this process to chip 0, for debugging. Variables that are already set are kept."""
        from xlaplug_plugins.tpu import processes

        for name, value in processes.single_chip_variables().items():
            if not host.getenv(name):
                os.environ[name] = value

    def configure_multiprocess(self, local_rank: int, local_world_size: int) -> None:
        """Give this process one chip, by setting libtpu's variables.

        - `TPU_CHIPS_PER_PROCESS_BOUNDS` is `1,1,1`. On TPU7x, all bounds have a fourth axis.
        - `TPU_PROCESS_BOUNDS` is `TPU_HOST_BOUNDS` times `TPU_CHIPS_PER_HOST_BOUNDS`, axis by axis.
          A value that is already set is kept if it has a place for each process. If it has places
          only for this host's processes, the job stays on this host.
        - `TPU_VISIBLE_CHIPS` is the local rank, or that entry of a list that is already set. A
          single chip that is already set is treated as this rank's own.
        - `TPU_PROCESS_ADDRESSES` is each host with each port from 8476. A list that is already set
          is kept if it has an address for each process.
        - `TPU_PROCESS_PORT` is the port of this process in that list.
        - `CLOUD_TPU_TASK_ID` is `TPU_WORKER_ID` times the local size, plus the local rank.
        """
        import logging

        from xlaplug_plugins.tpu import processes

        variables = processes.rank_variables(Slice(), local_rank, local_world_size)
        logging.getLogger("xlaplug").debug("Local rank %d sets %s.", local_rank, variables)
        os.environ.update(variables)

    def configure_process(self, world: "xlaplug.World") -> None:
        """Give each of a host's processes one chip. A host's only process keeps them all."""
        from xlaplug_plugins.tpu import processes

        # A host's only process keeps all of its chips, which is libtpu's default.
        if world.local_size > 1:
            self.configure_multiprocess(world.local_rank, world.local_size)
            processes.warn_if_job_is_smaller(Slice(), world)
        else:
            processes.warn_if_world_misses_the_slice(Slice(), world)

    def assigned_chip(self, world: "xlaplug.World") -> str | None:
        return host.getenv("TPU_VISIBLE_CHIPS")

    def probe_variables(self) -> dict[str, str]:
        skip = {} if chips.on_real_tpu_host() else {"TPU_SKIP_MDS_QUERY": "1"}
        return {"TPU_LOG_DIR": "disabled", **skip}

    def doctor_checks(self) -> "Sequence[Check]":
        from xlaplug_plugins.tpu.checks import CHECKS

        return CHECKS

    def explain_failure(self, checkup: "Checkup", output: str) -> "Iterable[Finding]":
        from xlaplug_plugins.tpu.failures import explain

        return explain(checkup, output)

    def describe_topology(self, name: str) -> TopologySpec:
        from xlaplug_plugins.tpu import topologies

        return topologies.describe(name)

    def before_load(self, library: Path) -> None:
        """Refuse variables on which libtpu would exit, and keep it from stalling off a TPU VM.

        Without chips, or under `XLAPLUG_SYSROOT`, this sets `TPU_SKIP_MDS_QUERY=1`.
        """
        # Otherwise libtpu asks a cloud metadata address, and stalls where there is none.
        if not chips.on_real_tpu_host():
            os.environ["TPU_SKIP_MDS_QUERY"] = "1"
        # libtpu exits the process if it cannot parse one of these variables.
        for variable in BOUNDS_VARIABLES:
            read_bounds(variable)
        parse_index("TPU_PROCESS_PORT", host.getenv("TPU_PROCESS_PORT"))

"""XLA's CPU backend, from the xla-cpu-pjrt wheel."""

import re
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any

from xlaplug import DevicePlugin, EnvVar, Option, errors, host

__all__ = ["CpuPlugin"]

# The x86 flags also list features that are not instructions and do not affect compiled code.
_X86_INSTRUCTIONS = re.compile(r"ss+e|avx|amx|bmi|fma|f16c|gfni|vaes|vpclmul|popcnt|movbe|abm|adx")


def _count_in_flags(flags: str) -> int | None:
    """Read the flag by which JAX users ask for CPU devices. The library itself ignores it."""
    counts = re.findall(r"--xla_force_host_platform_device_count=(\d{1,9})", flags)
    return int(counts[-1]) if counts else None


class CpuPlugin(DevicePlugin):
    """The plugin `cpu`: XLA on the host's processor, from the xla-cpu-pjrt wheel.

    It is the default when no accelerator is found. It lacks LAPACK's linear algebra, and its client
    stays in one process. `JaxlibPlugin` has neither limit.
    """

    priority = 0
    is_accelerator = False
    library_patterns = ("xla_cpu_pjrt*.so", "*pjrt_c_api_cpu_plugin*.so")
    # The library deadlocks when about 32 programs with collectives are queued.
    collective_limits = MappingProxyType({"cpu": 16})
    known_failures = MappingProxyType(
        {
            "options-2": "It aborts on an option of the wrong type.",
            "transfers-23": "It ignores the host layout of a read.",
            "compiling-17": "Deleting an executable does nothing.",
            "serialization-3": "Serializing a deserialized executable leaves its code out.",
            **dict.fromkeys(
                ("layouts-4", "layouts-5"),
                "It reports the device layout that it was given, but stores row-major order.",
            ),
            "stablehlo.cbrt/float64": "Far from 1, it is off by over 100 units in the last place.",
            # jaxlib 0.10 has the same error, so it shows only against a newer one.
            "stablehlo.log_plus_one/float64": "Near -0.41, it is off by over 100 units in the last "
            "place.",
        }
    )
    option_schema = (
        Option(
            "cpu_device_count",
            int,
            "How many devices to split the processor into. The plugin's default is 4. In "
            "XLA_FLAGS, it is --xla_force_host_platform_device_count.",
            minimum=1,
            # Each device starts threads, and the plugin aborts when it can start no more.
            maximum=2048,
            env=(
                "XLAPLUG_CPU_DEVICE_COUNT",
                "CPU_NUM_DEVICES",
                EnvVar("XLA_FLAGS", str, _count_in_flags),
            ),
        ),
    )

    def library_path(self) -> str:
        for library in host.find_installed("xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so"):
            return str(library)
        raise errors.NotFoundError(
            "The CPU plugin's library is not installed.",
            hint="Run: pip install xla-cpu-pjrt",
            requirement="xla-cpu-pjrt",
        )

    def probe_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        # Send the default explicitly, so that the doctor also tests that options are accepted.
        return {} if options else {"cpu_device_count": 4}

    def machine_features(self) -> list[str]:
        """Return the processor's instruction sets, from `/proc/cpuinfo`."""
        # This ignores XLAPLUG_SYSROOT, because the real processor is the one that runs the code.
        cpuinfo = Path("/proc/cpuinfo").read_text(errors="replace")
        listed = re.search(r"^(flags|Features)\s*:(.*)", cpuinfo, re.MULTILINE)
        if listed is None:
            return []
        return [x for x in listed[2].split() if listed[1] != "flags" or _X86_INSTRUCTIONS.match(x)]

"""Finds the compile flags that make another client compile a program as it was recorded."""

import re
from contextlib import suppress

from xlaplug._programs.compile_options import Flag, Options
from xlaplug._programs.protobuf import signed, submessages

# The debug options that change results, with their field numbers in xla.proto and JAX's defaults.
DEBUG_OPTIONS: dict[str, tuple[int, Flag]] = {
    "xla_allow_excess_precision": (122, True),
    "xla_backend_optimization_level": (31, 3),
    "xla_cpu_enable_fast_math": (99, False),
    "xla_cpu_enable_fast_min_max": (140, False),
    "xla_cpu_enable_platform_dependent_math": (425, True),
    "xla_cpu_fast_math_honor_division": (126, True),
    "xla_cpu_fast_math_honor_functions": (129, True),
    "xla_cpu_fast_math_honor_infs": (121, True),
    "xla_cpu_fast_math_honor_nans": (120, True),
    "xla_cpu_ftz": (493, True),
    "xla_cpu_max_isa": (333, ""),
    "xla_cpu_strict_dot_conv_math": (175, False),
    "xla_disable_hlo_passes": (30, ""),
    "xla_enable_fast_math": (335, False),
    "xla_gpu_autotune_level": (123, 4),
    "xla_gpu_deterministic_ops": (148, False),
    "xla_gpu_enable_fast_min_max": (100, False),
    "xla_gpu_enable_triton_gemm": (188, True),
    "xla_gpu_exclude_nondeterministic_ops": (297, False),
    "xla_gpu_ftz": (62, False),
    "xla_llvm_disable_expensive_passes": (73, False),
}
# A recording may come from anyone, so no flag of it may make a compiler read or write a file.
_WRITES_FILES = re.compile("dump|cache|snapshot")
_NAMES_A_FILE = re.compile("_(dir|directory|path|files?|filename|prefix|from|to|options)(_|$)")


def flags_of(options: Options, xla_flags: str) -> dict[str, Flag]:
    """`xla_flags` is the process's XLA_FLAGS, which a plugin reads if it gets no debug options."""
    debug = _in_variable(xla_flags) if options.debug is None else _in_message(options.debug)
    changed = {name: value for name, value in debug.items() if value != DEBUG_OPTIONS[name][1]}
    flags = {**changed, **options.flags}
    return {name: value for name, value in flags.items() if not touches_files(name, value)}


def touches_files(name: str, value: Flag) -> bool:
    may_be_path = isinstance(value, str) and ("/" in value or _NAMES_A_FILE.search(name))
    return bool(may_be_path or _WRITES_FILES.search(name))


def _in_message(debug: memoryview) -> dict[str, Flag]:
    found: dict[str, Flag] = {}
    for name, (number, default) in DEBUG_OPTIONS.items():
        if isinstance(default, str):
            found[name] = b",".join(submessages(debug, number)).decode(errors="replace")
        elif values := signed(debug, number):
            found[name] = type(default)(values[-1])
    return found


def _in_variable(text: str) -> dict[str, Flag]:
    found: dict[str, Flag] = {}
    for name, value in re.findall(r"""--(\w+)(?:=["']?([^\s"']*))?""", text):
        if name not in DEBUG_OPTIONS:
            continue
        if isinstance(default := DEBUG_OPTIONS[name][1], bool):
            found[name] = value.lower() not in ("false", "0")
        else:
            with suppress(ValueError):
                found[name] = type(default)(value)
    return found

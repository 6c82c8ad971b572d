"""Makes a minimum or maximum over several devices keep a NaN, as it does on one device.

NCCL and XLA's CPU plugin ignore a NaN among floats, so the reduction runs on integers with the same
order. Only the compiler knows which reductions cross devices, so a program is rewritten only after
its compiled form has shown such a collective.
"""

from xlaplug._programs import hlo
from xlaplug._programs.compile_options import Flags
from xlaplug._programs.jaxlib_mlir import Module
from xlaplug._programs.request import Prepared

_FAST_FLAGS = ("xla_cpu_enable_fast_min_max", "xla_gpu_enable_fast_min_max")


def may_be_lost(program: Prepared, flags: Flags) -> bool:
    is_wanted = not any(flags.get(name) in (True, "true") for name in _FAST_FLAGS)
    is_named = b"maximum" in program.code or b"minimum" in program.code
    return program.spread.size > 1 and is_wanted and is_named


def is_lost(optimized_format: str, optimized: bytes) -> bool:
    from xlaplug._programs.nan_across_devices import in_hlo

    module = hlo.module_in(optimized_format, optimized)
    return module is not None and in_hlo.has_float_collective(module)


def rewritten(program: Prepared) -> Prepared:
    """Raise FailedPreconditionError if jaxlib cannot read the program."""
    from xlaplug._programs.nan_across_devices import in_hlo, in_stablehlo

    if program.format == "hlo":
        return program._replace(code=in_hlo.rewritten(memoryview(program.code)))
    return program._replace(code=in_stablehlo.rewritten(Module(program.code)))

"""Makes a program report a wrong dynamic size, so that the call can raise an error.

XLA never compares such a size with its bound, and its compiled code writes outside the array. The
checks are added to HLO, because only there does each shape say what XLA takes to be dynamic.
"""

from xlaplug._base import jaxlib_adapter
from xlaplug._programs.request import Prepared
from xlaplug.errors import FailedPreconditionError

# Every size that is not the plugin's own starts at one of these. Bytecode and protos name them too.
_SOURCES = {
    "hlo": (b"set-dimension-size", b"dynamic-reshape", b"SliceToDynamic"),
    "mlir": (b"set_dimension_size", b"dynamic_reshape", b"SliceToDynamic"),
}


def with_size_checks(program: Prepared) -> Prepared:
    if program.warning or not any(name in program.code for name in _SOURCES[program.format]):
        return program

    from xlaplug._programs.child import convert_in_child, not_valid
    from xlaplug._programs.dynamic_sizes.rewrite import add_checks
    from xlaplug._programs.hlo_operations import with_listed_groups
    from xlaplug._programs.older_fields import in_older_fields

    module = program.code
    if program.format == "mlir":
        try:
            convert = f"{jaxlib_adapter.__name__}:stablehlo_to_hlo"
            module = with_listed_groups(convert_in_child(convert, module, "StableHLO"))
            module = in_older_fields(module)
        except FailedPreconditionError as failure:
            return program._replace(
                warning="jaxlib cannot convert this program, so its dynamic sizes are not checked "
                f"against their bounds. Upgrade jaxlib. The reason: {failure.summary}"
            )
    try:
        checked = add_checks(memoryview(module))
    except LookupError:
        raise not_valid("HLO", "an instruction lacks an operand or a computation.") from None
    return Prepared("hlo", checked, program.spread) if checked else program

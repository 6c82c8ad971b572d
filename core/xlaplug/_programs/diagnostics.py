"""Shortens a compiler's error, and adds a hint where the cause is known."""

from xlaplug._base.upstream import Upstream
from xlaplug.errors import Error

USE_JAXLIB = (
    "The jaxlib plugin is the installed JAX's own CPU runtime: use "
    'create_client("jaxlib") or --plugin jaxlib.'
)
USE_STABLEHLO = (
    "Compile the framework's StableHLO: module.mlir in a dump that XLA_FLAGS asked for, or in JAX, "
    "lower(...).as_text()."
)
_HINTS = {
    Upstream.NEWER_HLO: f"The plugin may be older than the program's XLA. {USE_STABLEHLO}",
    Upstream.NO_HANDLER_OF_JAXLIB: (
        f"That is code in jaxlib, which this plugin lacks. {USE_JAXLIB} For this plugin, have JAX "
        'write its linear algebra as plain operations: jax.export.export(f, platforms=["tpu"]), '
        'or f.trace(*args).lower(lowering_platforms=("tpu",)). That covers Cholesky, QR, SVD, '
        "eigh and triangular solves, but not eig, or LU, which solve, inv and det use."
    ),
    Upstream.CHECK_OPERATION: (
        "The check.* operations are assertions in StableHLO's tests, and only its interpreter, "
        "`stablehlo-translate --interpret`, has them. Remove them, and have main return the values "
        "that they check. `xlaplug diff` then compares those with a reference."
    ),
    Upstream.OTHER_PLATFORM: (
        "Only another platform's compiler has that operation. If the program is optimized, compile "
        "the one from before optimization. Otherwise, lower it for this plugin's platform."
    ),
    Upstream.NO_MEMORY_PLACEMENT: (
        "The program moves an array to another kind of memory, which this plugin cannot do. Lower "
        f"it without memory kinds. {USE_JAXLIB}"
    ),
    Upstream.NO_FFI_HANDLER: (
        "If the handler is yours, call client.register_ffi_handler first. If it is registered "
        "with JAX for the CPU, use the jaxlib plugin. Otherwise avoid that operation, or run the "
        "program with the framework that has the handler."
    ),
    Upstream.DYNAMIC_SHAPES: "The program has dynamic shapes. Lower it for arrays of fixed shape.",
    Upstream.BAD_COMPILE_OPTION: (
        "Correct or remove that flag; each plugin and release has its own set."
    ),
    Upstream.MIXED_LAYOUTS: (
        "Pin the layout of every all-reduce in the program, or of none: constrain_layout in HLO, "
        "pin_layout in a framework. The all-reduces that the partitioner adds are never pinned, "
        "so pin none in a sharded program."
    ),
    Upstream.SHARDING_DEVICES: (
        "A sharding must name every partition, and no other. Set partitions to the number of "
        "devices that the program was written for."
    ),
    Upstream.MISSING_REPLICA: "Name each of the replicas or partitions in exactly one group.",
    Upstream.RESOURCE_CONSTANT: (
        "This plugin reads a constant only as dense<...>. Write the program again with the values "
        "in that form."
    ),
    Upstream.NO_MAIN: "Name the program's entry function @main.",
}


def explain(error: Error, hint: str = "") -> Error:
    """Return a shorter copy of the error, with this hint or else the one for its cause."""
    known = next((text for cause, text in _HINTS.items() if cause.search(error._upstream)), "")
    short = error._with_context(hint=hint or known)
    # MLIR follows each error with the whole operation, which may be the whole program.
    short._set_text(Upstream.OPERATION_DUMP.remove_from(error.summary).strip(), short.hint)
    return short

"""Makes a compiler's refusal short, and adds the next step where the cause is known."""

import re

from xlaplug.errors import Error

# MLIR follows each error with the whole operation, which may be the whole program.
_OPERATION_DUMP = re.compile(r"^.*note: see current operation:.*\n?(?:[ \"^}%#!].*\n?)*", re.M)
_ADVICE = (
    (
        r"No FFI handler registered",
        "If the handler is yours, call client.register_ffi_handler first. Otherwise it is code in "
        "jaxlib, such as LAPACK or a Python callback, which the plugin does not have: avoid that "
        "operation, or run the program with JAX.",
    ),
    (
        r"Unbounded dynamism|dynamic_\w{1,40}' op can't be translated|shape_assertion",
        "The program has dynamic shapes. Lower it for arrays of fixed shape.",
    ),
    (
        r"No such compile option|While setting option",
        "Correct or remove that flag; each plugin and release has its own set.",
    ),
    (
        r"mix of layout constrained and unconstrained",
        "Pin the layout of every all-reduce in the program, or of none: constrain_layout in HLO, "
        "pin_layout in a framework. Those that the partitioner adds are never pinned, so in a "
        "sharded program unpin all.",
    ),
    (r"requires module with `main`", "Name the program's entry function @main."),
)


def without_dumps(message: str) -> str:
    return _OPERATION_DUMP.sub("", message).strip()


def explain(refusal: Error, advice: str = "") -> Error:
    known = next((text for pattern, text in _ADVICE if re.search(pattern, str(refusal))), "")
    short = refusal._with_context(hint=advice or known)
    short._set_text(without_dumps(refusal.summary), short.hint)
    return short

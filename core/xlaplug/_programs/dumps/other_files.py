"""Says what a file is that XLA or JAX wrote and that cannot be compiled, and what to use."""

import re
from pathlib import Path

from xlaplug.errors import InvalidArgumentError

_FROM_XLA = (
    "Compile the module's own file: module.mlir, or the .txt or .hlo.pb file that is named "
    "before_optimizations."
)
_FROM_JAX = (
    "Compile the function's StableHLO: jax.jit(f).lower(*args).as_text(), or the .mlir file that "
    "JAX_DUMP_IR_TO writes."
)
_TEXT_SNAPSHOT = (
    "To run it on its inputs, dump it again with --xla_dump_hlo_as_proto and without "
    "--xla_dump_hlo_as_text."
)
# Each pattern matches the start of a file, and matches no program.
_BY_CONTENT = (
    (rb"(?:let \w+ = )?\{ lambda ", "a jaxpr, which JAX cannot read back", _FROM_JAX),
    (rb"\x80[\x02-\x05].{0,200}jax\._src", "an executable that JAX pickled", _FROM_JAX),
    (rb".{2,8}\x12\tpjrt_ifrt", "an executable that jaxlib serialized", _FROM_JAX),
    (rb"hlo(?:_module)?:? \{\s+\w+(?::| \{\s+name:)", "a snapshot as a text proto", _TEXT_SNAPSHOT),
    (rb'name: "[^\n]*"\s+entry_computation_name:', "a module as a text proto", _FROM_XLA),
    (rb"digraph ", "a drawing of a program for Graphviz", _FROM_XLA),
    (rb"\s*<!DOCTYPE html>(?=.*digraph )", "a drawing of a program as a web page", _FROM_XLA),
    (rb"; ModuleID = ", "the LLVM IR of compiled kernels", _FROM_XLA),
    (rb"(?:\s|//[^\n]*+)*+\.version \d", "the PTX of compiled kernels", _FROM_XLA),
    (rb"\x7fELF", "machine code", _FROM_XLA),
    (rb"BufferAssignment:", "the compiler's plan of the buffers", _FROM_XLA),
)
# Each pattern is searched for in the name of a dumped file that holds no program.
_BY_NAME = (
    (r"-(?:cache|atime)$", "an entry of JAX's compilation cache", _FROM_JAX),
    (r"^jax_\d.*html$", "a jaxpr as a web page", _FROM_JAX),
    (r"^jax_\d", "JAX's profile of a jaxpr", _FROM_JAX),
    (r"\.mlir$|triton|ttir|-cse\.txt$", "the MLIR of a compiled kernel", _FROM_XLA),
    (r"\.(?:html|pyz|url)$", "a drawing of a program", _FROM_XLA),
    (r"buffer-assignment|live-range|memory-usage", "a report of a program's memory", _FROM_XLA),
    (r"options|config", "a list of the compiler's settings", _FROM_XLA),
    (r"topology", "a description of the devices", _FROM_XLA),
    (r"\.pb(?:\.gz)?$", "one of the compiler's reports, or a module that is cut short", _FROM_XLA),
    (r"", "one of the compiler's reports", _FROM_XLA),
)
_STARTS = (
    rb"(?m)^[ \t]*+HloModule\s",
    rb"(?m)^[ \t]*+ENTRY\s",
    rb"(?m)^[ \t]*+func\.func (?:public )?@main\(",
)


def check_content(data: bytes, subject: str = "This") -> None:
    for pattern, kind, hint in _BY_CONTENT:
        if re.match(pattern, data, re.DOTALL):
            raise _refusal(subject, kind, hint)


def check_one_program(text: bytes) -> None:
    """The test files of XLA and StableHLO have several programs, with a line between each two."""
    if b"// -----" not in text:
        return
    pieces = re.split(rb"(?m)^// -----$", text)
    count = max(sum(bool(re.search(start, piece)) for piece in pieces) for start in _STARTS)
    if count > 1:
        raise InvalidArgumentError(
            f"This is a test file of {count} programs, with a line `// -----` between each two.",
            hint="Put the one that you want in a file of its own.",
        )


def not_a_program(path: Path) -> InvalidArgumentError:
    kind, hint = next(x[1:] for x in _BY_NAME if re.search(x[0], path.name))
    return _refusal(str(path), kind, hint)


def is_a_model() -> InvalidArgumentError:
    return InvalidArgumentError(
        "This is a model from jax.export or torch.export, and not a single program.",
        hint="Pass it to client.load_model.",
    )


def _refusal(subject: str, kind: str, hint: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"{subject} is {kind}. It cannot be compiled or loaded.", hint=hint)

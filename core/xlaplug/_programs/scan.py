"""Recognizes plain StableHLO programs, which can be compiled without the slow import of jaxlib.

A search here may send a program to the parser needlessly, but it must not miss one that needs it.
"""

import re

from xlaplug._programs import built_in_calls, nesting, refusals
from xlaplug._programs.array_type import BY_MLIR_NAME, ArrayType
from xlaplug._programs.jaxlib_mlir import is_bytecode
from xlaplug.errors import InvalidArgumentError

# A quoted name can spell a letter, a digit or a dot as an escape, which hides it from a search.
_ESCAPED_NAME = rb"\\(?:2[Ee]|[3-6][0-9A-Fa-f]|7[0-9Aa])"
# Separate patterns are several times faster than one pattern, since each has a fixed start.
_MAY_AFFECT_RESULTS = (
    rb"num_(?:replicas|partitions)(?!\s*+=\s*+1\s*+[:,}])",
    rb'layout_mode(?!\s*+=\s*+"default")',
    _ESCAPED_NAME,
)
# A main without a body, or a function or a call that `nesting.check_text` would not see.
_MAY_CRASH = (
    rb'private\s*+(?://|@"?main\b)',
    rb'nested\s*+(?://|@"?main\b)',
    rb'"func\.func"',
    rb'@"[^"\\\n]*+\\',
    rb"#[\w$.-]++\s*+(?://|=(?!\s*+loc\())",
)
# Bytecode has a table of all names, but its values cannot be read without the parser.
_BYTECODE_MAY_AFFECT_RESULTS = (
    rb"layout_mode|sharding|sdy\0|replica_id|partition_id|collective_|reduce_scatter"
    rb"|all_(?:reduce|gather|to_all)"
)
_BYTECODE_MAY_CRASH = rb"\0(?:call|composite|case|if|while|private|nested)(?:_v\d+)?\0"
# In text, an operation's name follows its dialect's. In bytecode, it stands alone in the table.
_CHECKED = "|".join(sorted(refusals.OPCODES | {"cross-replica-sum"})).replace("-", "[-_]")
_MAY_BE_REFUSED = rf"\.(?:{_CHECKED})".encode()
_BYTECODE_MAY_BE_REFUSED = rf"\0(?:{_CHECKED})(?:_v\d+)?\0".encode()
_CHECKED_TARGETS = (*(name.encode() for name in built_in_calls.SIGNATURES), b"_callback")

_PLAIN_PARAMETER = r"\s*+%\w++\s*+:\s*+tensor<((?:\d{1,18}x)*+)(complex<f\d\d>|\w++)>\s*+"
_PLAIN_MAIN = rf"@main\(((?:{_PLAIN_PARAMETER},?+)*+)\)"


def may_affect_results(code: bytes, partitions: int) -> bool:
    """Whether the program may state device counts, layouts or a partitioner to be followed."""
    if partitions > 1 and b"sdy" in code:
        return True
    if not is_bytecode(code):
        return any(re.search(pattern, code) for pattern in _MAY_AFFECT_RESULTS)
    # jax.jit always states the counts. They are 1 unless there are shardings or collectives.
    if b"mhlo.num_" in code and not re.search(rb"jit_|jax\.uses_shape_polymorphism", code):
        return True
    return bool(re.search(_BYTECODE_MAY_AFFECT_RESULTS, code))


def may_be_refused(code: bytes) -> bool:
    """Whether the program may have an operation that `refusals` checks."""
    if b"custom_call" in code and any(target in code for target in _CHECKED_TARGETS):
        return True
    if is_bytecode(code):
        return b"__elided__" in code or bool(re.search(_BYTECODE_MAY_BE_REFUSED, code))
    patterns = (_MAY_BE_REFUSED, b"dense_resource", _ESCAPED_NAME)
    return any(re.search(pattern, code) for pattern in patterns)


def may_have_escaped_mesh_names(code: bytes) -> bool:
    if is_bytecode(code):
        return b"sdy\0" in code
    return b"sdy." in code and (b"\\" in code or b"\t" in code or not code.isascii())


def may_crash(code: bytes) -> bool:
    """Whether only the parser can rule out that the program crashes the compiler."""
    if is_bytecode(code):
        return bool(re.search(_BYTECODE_MAY_CRASH, code))
    try:
        nesting.check_calls(nesting.check_text(code))
    except InvalidArgumentError:
        return True
    return any(re.search(pattern, code) for pattern in _MAY_CRASH)


def plain_parameters(code: bytes) -> tuple[ArrayType, ...] | None:
    """Return the types of main's parameters if they are plain arrays, and otherwise None."""
    # With one mention of main, that mention is not a comment, a call or another module's main.
    if is_bytecode(code) or len(re.findall(rb'[@"]main\b', code)) != 1:
        return None
    main = re.search(_PLAIN_MAIN, code.decode(errors="replace"))
    if not main or b"arg_attrs" in code or re.search(_ESCAPED_NAME, code):
        return None
    types = re.findall(_PLAIN_PARAMETER, main[1])
    if not all(element in BY_MLIR_NAME for _, element in types):
        return None
    return tuple(
        ArrayType(BY_MLIR_NAME[element], tuple(map(int, sizes.split("x")[:-1])))
        for sizes, element in types
    )

"""The messages of XLA, JAX and other libraries that xlaplug recognizes.

These libraries report many causes only as text, which changes between releases, so every such
pattern is kept here. Never match one against a message that xlaplug wrote.
"""

import re
from enum import Enum


class Upstream(Enum):
    # The log lines of native code.
    LOG_PREFIX = r"^(?:[IWEF]\d{4} |\d{4}-\d\d-\d\d ).*?:\d+\] "
    ERROR_LINE = r"^E\d{4} |^[\d\-:. ]+ E "
    FATAL_LINE = r"^F\d{4} |^[\d\-:. ]+ F |^ERROR: |^usage: |what\(\):"

    # A heading, then frames that have an address, a number or a row of dashes.
    BACKTRACE = (
        r"(?i)(?:\n[^\n]{0,20}(?:backtrace|stack ?trace)[^\n]{0,40})?"
        r"(?:\n(?: --- |[ \t]*(?:frame )?#\d+[: ]|[ \t]*@ +0x|[^\n]*\[0x[0-9a-f]+\])[^\n]*){3,}"
    )

    # Starting a plugin.
    NO_DEVICES = (
        r"(?i)\bno (?:\w+ ){0,3}(?:chips?|devices?|[gnt]pus?) (?:\w+ )?(?:found|detected|available)"
        r"|\bno visible (?:\w+ )?devices"
    )
    BAD_FLAG = r"(?i)flag|Couldn't interpret"
    BAD_FLAG_VALUE = r"Couldn't interpret value .*? for flag (\w+)"
    UNKNOWN_FLAG = r"Unknown (?:command line )?flag"
    FLAG_USAGE = r"usage: .*"
    API_MISMATCH = r"Unexpected (PJRT_\w+) size|Mismatched PJRT plugin|PJRT API version.*older"
    FRAMEWORK_API_VERSION = r"framework PJRT API version \(?([0-9]+\.[0-9]+)"

    # Compiling.
    OPERATION_DUMP = r"(?m)^.*note: see current operation:.*\n?(?:[ \"^}%#!].*\n?)*"
    PARSER_VERSION = r"Failed to parse using StableHLO v(\d{1,9})\.(\d{1,9})\.(\d{1,9})"
    UNREADABLE_PROGRAM = r"(?i)Failed to parse|error: .{0,300}(unknown|unregistered|expected)"
    NO_FUSED_MULTIPLY_ADD = r"vhlo\.fma_v1.{0,100}explicitly marked illegal"
    NO_HANDLER_OF_JAXLIB = (
        r"No FFI handler registered for (lapack_|blas_|tridiagonal_solve_|dce_sink|cpu_\w+_ffi\b)"
    )
    NO_FFI_HANDLER = r"No FFI handler registered"
    DYNAMIC_SHAPES = r"Unbounded dynamism|dynamic_\w{1,40}' op can't be translated|shape_assertion"
    BAD_COMPILE_OPTION = r"No such compile option|While setting option"
    OPTION_NOT_A_BOOL = r"While setting option (\w+), .{0,20} is not a valid bool"
    MIXED_LAYOUTS = r"mix of layout constrained and unconstrained"
    SHARDING_DEVICES = r"device \d+ >= num_devices|tile_assignment should have \d+ devices"
    MISSING_REPLICA = r"replica id #\d+ (not seen in replica groups|seen more than once)"
    RESOURCE_CONSTANT = r"Only dense elements attr are supported"
    NO_MAIN = r"requires module with `main`"

    # jaxlib's exceptions begin with the name of their status.
    STATUS = r"^([A-Z_]+): (.*)"

    # JAX's start-up.
    PYTHON_EXCEPTION = r"(?m)^[\w.]*(?:Error|Exception): .*"
    JAX_FALLBACK = r"(?m)^.*Falling back to.*$"
    BUILT_FOR_NUMPY_1 = r"compiled using NumPy 1|_ARRAY_API not found"

    # What a third party's plugin class may say in a finding, or in an error that has no fields.
    PIP_INSTALL = r'\s*Run: pip install "?([^"\s]+)"?\s*$'
    VARIABLE_NAME = r"\b[A-Z][A-Z0-9]*_[A-Z0-9_]+\b"

    def search(self, text: str | None) -> re.Match[str] | None:
        return re.search(self.value, text or "")

    def find_all(self, text: str | None) -> list[str]:
        return re.findall(self.value, text or "")

    def remove_from(self, text: str) -> str:
        return re.sub(self.value, "", text)

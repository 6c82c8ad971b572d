"""The messages of XLA, JAX and other libraries that xlaplug recognizes.

These libraries report many causes only as text, which changes between releases, so every such
pattern is kept here. Never match one against a message that xlaplug wrote.
"""

import re
from enum import Enum
from typing import Any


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
    CHECK_OPERATION = r"(?:registered for|call to|custom op) '?check\.|[Dd]ialect [`']check'"
    OTHER_PLATFORM = (
        r"(?:registered for|call to) (?:__(?:cu|onednn|gpu|triton)|cu(?:solver|dnn|blas)?_)"
        r"|HLO opcode `[\w-]+` is not supported by|invalid JSON\s+in\s+xla\.\w+\.\w*BackendConfig"
    )
    NEWER_HLO = (
        r"Unknown opcode: |(?:CustomCallOp with|Sharding instruction must have) a sharding attr"
    )
    NO_MEMORY_PLACEMENT = r"call to annotate_device_placement"
    NO_FFI_HANDLER = r"No FFI handler registered"
    DYNAMIC_SHAPES = r"Unbounded dynamism|dynamic_\w{1,40}' op can't be translated|shape_assertion"
    BAD_COMPILE_OPTION = r"No such compile option|While setting option"
    OPTION_NOT_A_BOOL = r"While setting option (\w+), .{0,20} is not a valid bool"
    MIXED_LAYOUTS = r"mix of layout constrained and unconstrained"
    SHARDING_DEVICES = r"device \d+ >= num_devices|tile_assignment should have \d+ devices"
    MISSING_REPLICA = r"replica id #\d+ (not seen in replica groups|seen more than once)"
    RESOURCE_CONSTANT = r"Only dense elements attr are supported"
    NO_MAIN = r"requires module with `main`"

    # Reading a jax.export artifact, and fixing its shapes.
    UNREGISTERED_PYTREE = r"unregistered type `(.*?)`"
    SHAPE_ASSERTION = r"Input shapes do not match (.*?)\s*Using the following polymorphic"

    # jaxlib's exceptions begin with the name of their status.
    STATUS = r"^([A-Z_]+): (.*)"

    # JAX's start-up.
    PYTHON_EXCEPTION = r"(?m)^[\w.]*(?:Error|Exception): .*"
    JAX_FALLBACK = r"(?m)^.*Falling back to.*$"
    PLUGIN_REGISTRATION_FAILED = r"(?s)Jax plugin configuration error.*"
    BACKEND_FAILED = r"Unable to initialize backend '(.*?)':|Unknown backend:? '?([\w-]+)"
    BACKEND_UNKNOWN = r"not in the list of known backends|Unknown backend"
    # JAX skips a platform whose device nodes are absent, and then asserts that one has started.
    NO_BACKEND = r"^AssertionError$"
    JAXLIB_TOO_OLD = (
        r"jaxlib is version \S+ but this version of jax requires version (?:>= )?([\d.]*\d)"
    )
    STATED_MINIMUM = r"JAX requires (\w+) version ([\d.]*\d) or newer"
    NEEDS_AVX = r"built using AVX instructions"

    # torch_xla's start-up.
    NO_PJRT_DEVICE = r"PJRT_DEVICE is not set|Missing XLA configuration|not implemented for XRT"
    UNKNOWN_PJRT_DEVICE = (
        r"No PjRtPlugin registered for|Unknown (?:PJRT_DEVICE|device type)|device_kind .* invalid|"
        r"Could not find registered platform with name"
    )

    # Python's tracebacks and import errors.
    TRACEBACK_START = (
        r"(?m)^(?:(?:During handling of|The above exception was) .*\s+)?Traceback \(most recent.*\n"
    )
    TRACEBACK_INDENTED = r"\A(?:  .*\n)+"
    TRACEBACK_FRAME = r'  File "(.+?)", line (\d+)'
    FILE_OF_MODULE_IS_NONE = r"(?s)(\w+)\.__file__.{0,2000}\nTypeError: [^\n]*NoneType"
    NO_MODULE = r"No module named '([\w.]+)'"
    NO_ATTRIBUTE = r"module '([\w.]+)' (?:from '.*' )?has no attribute '(\w+)'"
    CANNOT_IMPORT_NAME = (
        r"cannot import name '(\w+)' from (?:partially initialized module )?'([\w.]+)'"
    )
    OBJECT_LACKS_ATTRIBUTE = r"'(\w+)' object has no attribute '(\w+)'"
    NAME_WAS_REMOVED = (
        r"(\w+\.[\w.]+)`? (?:was|has been|is) .{0,60}?"
        r"removed in (?:the )?\w+ v?(\d+(?:\.\d+)+)"
    )

    # Code that was compiled or generated for another release of NumPy or protobuf.
    BUILT_FOR_NUMPY_1 = r"compiled using NumPy 1|_ARRAY_API not found|against ABI version 0x1"
    NUMPY_1_STACK = r"(?s)compiled using NumPy 1.*?Traceback(.*?)\n\S"
    NUMPY_API_TOO_NEW = r"compiled against (?:NumPy C-)?API version (0x[0-9a-f]+)"
    NUMPY_ABI_DIFFERS = (
        r"numpy\.\w+ size changed, may indicate binary incompatibility"
        r"|numpy\._?core\.\w+ failed to import"
    )
    PROTOBUF_CODE_TOO_OLD = r"Descriptors cannot (?:not )?be created directly"
    PROTOBUF_CODE_TOO_NEW = r"gencode (\d+\.\d+\.\d+) runtime"

    # glibc's loader. A path may have spaces, so it starts after a colon or at the start of a line.
    LOADER_ERROR = (
        r"shared object|undefined symbol|' not found \(required|static TLS|ELF|file too short"
        r"|not defined in file"
    )
    LIBRARY_NOT_FOUND = r"([^\s:'\"]+): cannot open shared object file"
    VERSION_NOT_FOUND = r"([^\s:][^:\n]*): version [`'](\S+)' not found \(required by (.*)\)"
    UNDEFINED_SYMBOL = (
        r"([^\s:][^:\n]*): (?:undefined )?symbol:? ([\w.$]+)(?:, version| version|$|\s)"
    )
    SYMBOL_PROVIDER = r"(?:, version|not defined in file) (lib\S+\.so\S*)"
    STATIC_TLS = r"([^\s:][^:\n]*): cannot allocate memory in static TLS block"
    EXECUTABLE_STACK = r"([^\s:][^:\n]*): cannot enable executable stack"
    CANNOT_MAP = r"([^\s:][^:\n]*): failed to map segment from shared object"

    # What a third party's plugin class may say in a finding, or in an error that has no fields.
    PIP_INSTALL = r'\s*Run: pip install "?([^"\s]+)"?\s*$'
    VARIABLE_NAME = r"\b[A-Z][A-Z0-9]*_[A-Z0-9_]+\b"

    def search(self, text: str | None) -> re.Match[str] | None:
        return re.search(self.value, text or "")

    def find_all(self, text: str | None) -> list[Any]:
        return re.findall(self.value, text or "")

    def split(self, text: str) -> list[str]:
        return re.split(self.value, text)

    def remove_from(self, text: str) -> str:
        return re.sub(self.value, "", text)

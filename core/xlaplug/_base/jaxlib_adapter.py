"""The only module that names jaxlib's modules and functions, which may change in any release.

jaxlib is slow to import, so each function imports only what it needs, when it is called.
"""

import io
import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any, NamedTuple

from xlaplug._base.upstream import Upstream
from xlaplug.errors import Error, FailedPreconditionError

_LOG_LEVEL_WARNING = 1
_STRING = rb'"(?:[^"\\]++|\\.)*+"'
# These two are never converted to strings, so they may hold any bytes. Group 1 is another string.
_VALUE_OR_SYMBOL = rb"(?:= |@)%b|(%b)" % (_STRING, _STRING)
_ESCAPE = rb"\\(?:\\|([89A-Fa-f][0-9A-Fa-f]))"


@contextmanager
def translating_errors() -> Iterator[None]:
    """Raise jaxlib's failures as FailedPreconditionError. Its MLIRError has no narrower base."""
    try:
        yield
    except (Error, MemoryError, Warning):
        raise
    except (ImportError, AttributeError) as failure:
        raise FailedPreconditionError(
            f"jaxlib is missing or unusable ({failure}).",
            hint="Run: pip install -U jax",
            requirement="jax>=0.10",
        ) from None
    except Exception as failure:
        message = Upstream.OPERATION_DUMP.remove_from(str(failure)).strip()[:2000]
        raise FailedPreconditionError(message)._quoting(message) from None


def mlir_ir() -> Any:
    """Return MLIR's Python bindings."""
    return _import("mlir.ir")


def shardy() -> Any:
    """Return the bindings of Shardy's dialect."""
    return _import("mlir.dialects.sdy")


@translating_errors()
def parse_mlir(code: bytes) -> Any:
    """Return the `ir.Module` in text or bytecode. Deeply nested input crashes the parser."""
    ir = mlir_ir()
    context, registry = ir.Context(), ir.DialectRegistry()
    context.enable_multithreading(False)
    # A vendor's own operations can be read if they are in generic form.
    context.allow_unregistered_dialects = True
    # Go through the Python packages. Importing their extensions first breaks JAX 0.12.
    for dialect in ("sdy", "stablehlo", "chlo"):
        _import(f"mlir.dialects.{dialect}").register_dialect(context)
    _import("mlir.dialects.mhlo").register_mhlo_dialect(context)
    _import("mlir._mlir_libs._jax_mlir_ext").register_dialects(registry)
    context.append_dialect_registry(registry)
    # The bindings abort when they convert a message or a name that is not UTF-8 to a string.
    # With this setting, errors go unread to the handler below, which also keeps them from stderr.
    context.emit_error_diagnostics = may_abort = not _is_utf8(code)
    deserialize = _import("_jax").mlir.deserialize_portable_artifact
    if b"quant" in code:
        # jaxlib has no bindings for the dialect of quantized types, but this call loads it.
        deserialize(b"module {}", context)
    read = deserialize if b"vhlo" in code else ir.Module.parse
    with context.attach_diagnostic_handler(lambda _: True):
        module = read(code, context)
    if may_abort:
        printed = module.operation.get_asm(binary=True, large_elements_limit=16)
        if not _is_utf8(re.sub(_VALUE_OR_SYMBOL, lambda match: match[1] or b"", printed)):
            raise ValueError("The name of an operation, an attribute or an axis is not UTF-8.")
    return module


@translating_errors()
def import_older_shardings(module: Any) -> None:
    """Turn `xla.sdy.*` strings into Shardy's attributes. A wrong one aborts the process."""
    _run_passes(module, "builtin.module(xla-sdy-round-trip-import-shardy-attrs)")


@translating_errors()
def expand_chlo(module: Any) -> None:
    _import("mlir.dialects.stablehlo").register_stablehlo_passes()
    _run_passes(module, "builtin.module(func.func(chlo-legalize-to-stablehlo))")


@translating_errors()
def remove_unused_functions(module: Any) -> None:
    _run_passes(module, "builtin.module(symbol-dce)")


@translating_errors()
def refine_shapes(code: bytes) -> bytes:
    """Return bytecode in which every shape follows from main's. Shape assertions are checked."""
    return bytes(_import("_jax").mlir.refine_polymorphic_shapes(code, enable_shardy=True))


@translating_errors()
def serialize_stablehlo(code: bytes, version: str, *, keep_shardy: bool = False) -> bytes:
    """Return a portable artifact of that version, in which newer operations are expanded."""
    return bytes(_import("_jax").mlir.serialize_portable_artifact(code, version, keep_shardy))


@translating_errors()
def stablehlo_version(*, oldest: bool = False) -> str:
    """Return the newest version that jaxlib reads and writes, or the oldest."""
    dialect = _import("mlir.dialects.stablehlo")
    return str(dialect.get_minimum_version() if oldest else dialect.get_current_version())


def to_bytecode(module: Any) -> bytes:
    """Return an `ir.Module` in a form that only this jaxlib is sure to read."""
    file = io.BytesIO()
    module.operation.write_bytecode(file)
    return file.getvalue()


@translating_errors()
def hlo_to_stablehlo(module: bytes) -> bytes:
    """Return bytecode, in which the entry's tuples are flattened."""
    return bytes(_import("_jax").mlir.hlo_to_stablehlo(module))


@translating_errors()
def parse_hlo(text: str) -> bytes:
    """Return an HloModuleProto. Some mistakes in the text abort the process."""
    module = _import("xla_client").hlo.hlo_module_from_text(text)
    return bytes(module.as_serialized_hlo_module_proto())


@translating_errors()
def stablehlo_to_hlo(code: bytes) -> bytes:
    """Return an HloModuleProto. Some mistakes in the program abort the process."""
    computation = _import("_jax").mlir.mlir_module_to_xla_computation(code)
    return bytes(computation.as_serialized_hlo_module_proto())


@translating_errors()
def print_hlo(module: bytes) -> str:
    return str(_import("xla_client").XlaComputation(module).as_hlo_module().to_string())


@translating_errors()
def count_flops(code: bytes, *, is_hlo: bool) -> float:
    xla = _import("xla_client")
    read = xla.XlaComputation if is_hlo else xla._xla.mlir.mlir_module_to_xla_computation
    cost = xla._xla.hlo_module_cost_analysis(cpu_client(), read(code).as_hlo_module())
    return float(cost.get("flops", 0))


def cpu_client() -> Any:
    """Return a new CPU client of jaxlib's own, without starting JAX's other backends."""
    return _import("xla_client").make_cpu_client()


class Coordination(NamedTuple):
    make_service: Any
    make_client: Any
    has_tls: bool


def hide_info_logs() -> None:
    """JAX does the same, but only if it is the first to import jaxlib."""
    if "TF_CPP_MIN_LOG_LEVEL" not in os.environ:
        _import("utils").absl_set_min_log_level(_LOG_LEVEL_WARNING)


def coordination() -> Coordination:
    """Raises ImportError or AttributeError if jaxlib is missing or is not a supported release."""
    module = _import("_jax")
    service = module.get_distributed_runtime_service
    if "recoverable" not in service.__doc__:
        raise ImportError("xlaplug does not support this release")
    hide_info_logs()
    has_tls = "mtls_cert_file" in service.__doc__
    return Coordination(service, module.get_distributed_runtime_client, has_tls)


def _run_passes(module: Any, pipeline: str) -> None:
    _import("mlir.passmanager").PassManager.parse(pipeline, module.context).run(module.operation)


def _is_utf8(text: bytes) -> bool:
    """Whether MLIR text is UTF-8, counting the bytes that its strings write as escapes."""
    raw = re.sub(_ESCAPE, lambda match: bytes([int(match[1] or b"5C", 16)]), text)
    return raw.decode(errors="ignore").encode() == raw


def _import(submodule: str) -> Any:
    # jaxlib reads its log level as this extension loads, so a later `import jax` cannot set it.
    was_loaded = "jaxlib._jax" in sys.modules
    module = _import_uninterrupted(f"jaxlib.{submodule}")
    if not was_loaded and "jaxlib._jax" in sys.modules:
        hide_info_logs()
    return module


def _import_uninterrupted(name: str) -> Any:
    """Delay signals, because jaxlib crashes if a handler raises while its extensions load."""
    if name in sys.modules or threading.current_thread() is not threading.main_thread():
        return import_module(name)

    import signal

    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    handlers = {number: handler for number, handler in handlers.items() if callable(handler)}
    delayed: list[int] = []
    try:
        for number in handlers:
            signal.signal(number, lambda received, _: delayed.append(received))
        return import_module(name)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for received in delayed:
            signal.raise_signal(received)

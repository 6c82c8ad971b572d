"""StableHLO through jaxlib, which is slow to import, for programs that cannot do without."""

import codecs
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from xlaplug.errors import Error, FailedPreconditionError
from xlaplug.imports import import_jaxlib
from xlaplug.upstream import Upstream

# jaxlib takes a version beyond its own to mean its own.
_NEWEST = "9999.0.0"
PORTABLE = re.compile(rb"ML\xefR.StableHLO_v(\d{1,9})\.(\d{1,9})\.(\d{1,9})", re.DOTALL)
_AS_ESCAPES = "xlaplug.mlir"


def _escape(failure: UnicodeError) -> tuple[str, int]:
    """A byte that is not UTF-8 keeps its meaning in a string, where MLIR reads it as it is."""
    assert isinstance(failure, UnicodeDecodeError)
    return f"\\{failure.object[failure.start]:02X}", failure.start + 1


codecs.register_error(_AS_ESCAPES, _escape)


def is_bytecode(code: bytes) -> bool:
    return code.startswith(b"ML\xefR")


def to_text(code: bytes, *, whole: bool = False) -> str:
    """Unless `whole`, large constants are left out."""
    if not is_bytecode(code):
        return code.decode(errors=_AS_ESCAPES)
    with _parsed(code) as module:
        return str(module.operation.get_asm(large_elements_limit=None if whole else 16))


def serialize(code: bytes, version: str) -> bytes:
    """A portable artifact of that StableHLO version, with newer operations expanded."""
    try:
        return _serialize(code, version)
    except FailedPreconditionError as failure:
        if not Upstream.NO_FUSED_MULTIPLY_ADD.search(failure._upstream):
            raise
    converted = _serialize(_split_fused_multiply_adds(code), version)
    warnings.warn(
        f"StableHLO {version} has no fused multiply-add, so each became a multiply and an add, "
        "which may round twice. A program from jax.export does the same without this warning.",
        stacklevel=1,
    )
    return converted


def _serialize(code: bytes, version: str) -> bytes:
    with _converters() as mlir:
        return bytes(mlir.serialize_portable_artifact(code, version))


def _split_fused_multiply_adds(code: bytes) -> bytes:
    """JAX emits these for erf and normal samples, and jaxlib has no expansion for them."""
    with _parsed(code) as module:
        ir = import_jaxlib("jaxlib.mlir.ir")
        for fused in [op for op in _operations(module.operation) if op.name == "stablehlo.fma"]:
            a, b, c = fused.operands
            with ir.InsertionPoint(fused), fused.location:
                product = ir.Operation.create("stablehlo.multiply", [c.type], [a, b])
                total = ir.Operation.create("stablehlo.add", [c.type], [product.result, c])
            fused.result.replace_all_uses_with(total.result)
            fused.erase()
        return bytes(module.operation.get_asm().encode())


def _operations(parent: Any) -> Iterator[Any]:
    for region in parent.regions:
        for block in region.blocks:
            for child in block.operations:
                yield child.operation
                yield from _operations(child.operation)


@contextmanager
def _parsed(code: bytes) -> Iterator[Any]:
    with _converters() as mlir, import_jaxlib("jaxlib.mlir.ir").Context() as context:
        import_jaxlib("jaxlib.mlir.dialects.sdy").register_dialect(context)
        # A portable artifact is the one form that jaxlib reads without jax's set of dialects.
        # Making one rewrites Shardy's annotations, so one that is there already is kept.
        portable = code if PORTABLE.match(code) else _serialize(code, _NEWEST)
        yield mlir.deserialize_portable_artifact(portable, context)


@contextmanager
def _converters() -> Iterator[Any]:
    with using_jaxlib():
        yield import_jaxlib("jaxlib._jax").mlir


@contextmanager
def using_jaxlib() -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except (ImportError, AttributeError) as failure:
        raise FailedPreconditionError(f"jaxlib is missing or unusable ({failure})") from None
    except (RuntimeError, ValueError, TypeError) as failure:
        message = str(failure).strip()
        raise FailedPreconditionError(message)._quoting(message) from None

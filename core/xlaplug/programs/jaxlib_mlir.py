"""Every use of jaxlib. It is slow to import, so these are for programs that cannot do without."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from xlaplug.errors import FailedPreconditionError
from xlaplug.programs.source import is_bytecode


def to_text(code: bytes) -> str:
    if not is_bytecode(code):
        return code.decode(errors="replace")
    with _converters() as mlir, import_module("jaxlib.mlir.ir").Context() as context:
        module = mlir.deserialize_portable_artifact(code, context)
        return str(module.operation.get_asm(large_elements_limit=16))


def serialize(code: bytes, version: str) -> bytes:
    """A portable artifact of that StableHLO version, with newer operations expanded."""
    with _converters() as mlir:
        return bytes(mlir.serialize_portable_artifact(code, version))


@contextmanager
def _converters() -> Iterator[Any]:
    try:
        yield import_module("jaxlib._jax").mlir
    except (ImportError, AttributeError) as failure:
        raise FailedPreconditionError(f"jaxlib is missing or unusable ({failure})") from None
    except (RuntimeError, ValueError, TypeError) as failure:
        raise FailedPreconditionError(str(failure).strip()) from None

"""The table of element types, and the type of an array."""

from collections.abc import Iterable
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from xlaplug.errors import FailedPreconditionError

MAX_RANK = 64  # NumPy's limit

# Each key is the name in NumPy or ml_dtypes. Its value is MLIR's name and XLA's PrimitiveType.
_ELEMENT_TYPES = {
    "bool": ("i1", 1),
    "int1": (None, 30),
    "int2": ("i2", 26),
    "int4": ("i4", 21),
    "int8": ("i8", 2),
    "int16": ("i16", 3),
    "int32": ("i32", 4),
    "int64": ("i64", 5),
    "uint1": ("ui1", 31),
    "uint2": ("ui2", 27),
    "uint4": ("ui4", 22),
    "uint8": ("ui8", 6),
    "uint16": ("ui16", 7),
    "uint32": ("ui32", 8),
    "uint64": ("ui64", 9),
    "float4_e2m1fn": ("f4E2M1FN", 32),
    "float6_e2m3fn": ("f6E2M3FN", 36),
    "float6_e3m2fn": ("f6E3M2FN", 35),
    "float8_e3m4": ("f8E3M4", 29),
    "float8_e4m3": ("f8E4M3", 28),
    "float8_e4m3b11fnuz": ("f8E4M3B11FNUZ", 23),
    "float8_e4m3fn": ("f8E4M3FN", 20),
    "float8_e4m3fnuz": ("f8E4M3FNUZ", 25),
    "float8_e5m2": ("f8E5M2", 19),
    "float8_e5m2fnuz": ("f8E5M2FNUZ", 24),
    "float8_e8m0fnu": ("f8E8M0FNU", 33),
    "bfloat16": ("bf16", 16),
    "float16": ("f16", 10),
    "float32": ("f32", 11),
    "float64": ("f64", 12),
    "complex64": ("complex<f32>", 15),
    "complex128": ("complex<f64>", 18),
}
BY_MLIR_NAME = {mlir: name for name, (mlir, _) in _ELEMENT_TYPES.items() if mlir}
BY_XLA_NUMBER = {number: name for name, (_, number) in _ELEMENT_TYPES.items()}


def module_of(dtype_name: str) -> ModuleType:
    """Return the module that defines the dtype. ml_dtypes is slow to import, so NumPy is first."""
    return np if hasattr(np, dtype_name) else import_module("ml_dtypes")


class ArrayType(NamedTuple):
    """The element type and shape of an array, such as a program's parameter.

    `str()` gives a form such as `float32[2,3]`.

    Attributes:
        dtype_name: The name of the element type in NumPy or ml_dtypes.
        shape: The size of each dimension.
    """

    dtype_name: str
    shape: tuple[int, ...]

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy dtype. It raises `FailedPreconditionError` if ml_dtypes is too old for it."""
        if (scalar := getattr(module_of(self.dtype_name), self.dtype_name, None)) is None:
            raise FailedPreconditionError(
                f"The installed ml_dtypes has no {self.dtype_name}.",
                hint="Upgrade it: pip install -U ml_dtypes",
                requirement="ml_dtypes",
            )
        dtype: np.dtype[Any] = np.dtype(scalar)
        return dtype

    def __str__(self) -> str:
        return f"{self.dtype_name}[{','.join(map(str, self.shape))}]"


def mlir_type(dtype_name: str, shape: Iterable[int] = ()) -> str:
    return f"tensor<{''.join(f'{size}x' for size in shape)}{_ELEMENT_TYPES[dtype_name][0]}>"


def hlo_name(dtype_name: str) -> str:
    """HLO abbreviates NumPy's names: int8 is s8, and float8_e5m2 is f8e5m2."""
    name = dtype_name.replace("uint", "u").replace("int", "s").replace("float", "f")
    return name.replace("complex", "c").replace("bool", "pred").replace("_", "")

"""Converts tensors to NumPy arrays, including the dtypes that NumPy itself lacks."""

from functools import cache
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from xlaplug._programs.array_type import BY_MLIR_NAME, ArrayType
from xlaplug.errors import UnimplementedError

try:
    torch: Any = import_module("torch")
except ImportError as failure:
    raise ImportError("xlaplug.torch needs PyTorch. Run: pip install torch") from failure

Tensor: TypeAlias = Any


@cache
def numpy_dtype(dtype: object) -> np.dtype[Any]:
    name = str(dtype).removeprefix("torch.")
    if name not in BY_MLIR_NAME.values():
        raise UnimplementedError(f"PJRT does not support {dtype}.", hint="Use another dtype.")
    return ArrayType(name, ()).dtype


def as_numpy(tensor: Tensor) -> NDArray[Any]:
    """Return a view on the host. `Tensor.numpy` is avoided, as it prevents later resizing."""
    if tensor.layout != torch.strided or tensor.is_meta:
        raise UnimplementedError(
            "A sparse or meta tensor cannot be copied to a device.",
            hint="Make it dense, and load its values.",
        )
    plain, dtype = tensor.detach().cpu().resolve_conj().resolve_neg(), numpy_dtype(tensor.dtype)
    if hasattr(np, dtype.name):
        return np.from_dlpack(plain)
    return np.from_dlpack(plain.view(getattr(torch, f"uint{8 * dtype.itemsize}"))).view(dtype)

"""Finds the values for which PyTorch raises an error, and for which XLA would return garbage.

The program computes each condition and returns it, and the error is raised after the run.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from xlaplug.errors import Error, InvalidArgumentError, OutOfRangeError, UnimplementedError
from xlaplug.torch._torchax import jax, jnp

_ALONG_A_DIMENSION = {"gather", "index_select", "scatter", "scatter_add", "scatter_reduce"}
_DIVISIONS = {"div", "remainder", "fmod"}
# These report a failure in their `info` result, which torchax always sets to zero.
_FACTORIZATIONS = {"linalg_cholesky_ex", "linalg_inv_ex", "_linalg_solve_ex", "linalg_lu_factor_ex"}


class Fault(NamedTuple):
    kind: type[Error]
    cause: str
    hint: str


def conditions(name: str, arguments: dict[str, Any], result: Any) -> Iterator[tuple[Any, Fault]]:
    """Yield the operator's possible faults, each with an array that is true where it occurs."""
    x: Any = arguments.get("self")
    if name == "_assert_async":
        cause = f"found a false condition: {arguments['assert_msg'].rstrip('.')}"
        yield x == 0, Fault(InvalidArgumentError, cause, "Pass values for which it holds.")
    elif name == "embedding":
        yield _outside(arguments["indices"], len(arguments["weight"]))
    elif name in _ALONG_A_DIMENSION:
        yield _outside(arguments["index"], x.shape[arguments["dim"]] if x.ndim else 1)
    elif name == "put":
        yield _outside(arguments["index"], x.size, may_be_negative=True)
    elif name in ("index", "index_put"):
        yield from _index_conditions(x, arguments["indices"], arguments.get("values"))
    elif name == "masked_scatter":
        needed = jnp.broadcast_to(arguments["mask"], result.shape).sum()
        cause = "got a source with fewer elements than the mask selects"
        fault = Fault(InvalidArgumentError, cause, "Pass a larger source.")
        yield needed > arguments["source"].size, fault
    elif name in _DIVISIONS and jnp.issubdtype(result.dtype, jnp.integer):
        fault = Fault(InvalidArgumentError, "divided an integer by zero", "Check the divisor.")
        yield jnp.broadcast_to(arguments["other"] == 0, result.shape), fault
    elif name in _FACTORIZATIONS:
        cause = "failed for this matrix, and cannot report that in its `info` result"
        hint = "Pass another matrix. Under torch.compile, torch.compiler.disable runs it eagerly."
        fault = Fault(UnimplementedError, cause, hint)
        yield ~jnp.isfinite(result[0]), fault
        if name == "linalg_lu_factor_ex":
            yield jnp.diagonal(result[0], 0, -2, -1) == 0, fault


def _index_conditions(x: Any, indices: list[Any], values: Any) -> Iterator[tuple[Any, Fault]]:
    dim = 0
    for index in indices:
        if index is None:
            dim += 1
        elif index.dtype.name in ("bool", "uint8"):
            dim += index.ndim
            has_rows = isinstance(values, jax.Array) and values.ndim > x.ndim - index.ndim
            if len(indices) == 1 and has_rows and len(values) != 1:
                cause = f"got {len(values)} values, and a mask that selects another number"
                fault = Fault(InvalidArgumentError, cause, "Pass one value for each element.")
                yield (index != 0).sum() != len(values), fault
        else:
            yield _outside(index, x.shape[dim], may_be_negative=True)
            dim += 1


def _outside(index: Any, size: int, may_be_negative: bool = False) -> tuple[Any, Fault]:
    lowest = -size if may_be_negative else 0
    cause = f"got an index that is out of range for a dimension of size {size}"
    fault = Fault(OutOfRangeError, cause, f"Use indices from {lowest} to {size - 1}.")
    return (index < lowest) | (index >= size), fault

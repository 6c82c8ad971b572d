"""Offers parameters' memory for the results, as JAX's `donate_argnums` does."""

from collections.abc import Collection

from xlaplug.errors import InvalidArgumentError
from xlaplug.programs import declarations, hlo, signature
from xlaplug.programs.jaxlib_mlir import to_text

_DONOR = "jax.buffer_donor = true"


def in_hlo(module: bytes, parameters: Collection[int]) -> bytes:
    _check_exist(parameters, len(hlo.boundary(memoryview(module))[0]))
    return hlo.with_donors(module, parameters)


def in_stablehlo(code: bytes, parameters: Collection[int]) -> bytes:
    text = to_text(code, whole=True)
    spans = declarations.parameter_spans(text) or []
    _check_exist(parameters, len(spans))
    new = (spans[i] for i in sorted(parameters) if not signature.DONATED.search(text[spans[i]]))
    changes = ((span, declarations.with_attribute(text[span], _DONOR)) for span in new)
    return declarations.replaced(text, changes).encode()


def _check_exist(parameters: Collection[int], count: int) -> None:
    if max(parameters) >= count:
        raise InvalidArgumentError(
            f"donate names parameter {max(parameters)}, but the program's main declares {count}.",
            hint="Count the parameters from 0.",
        )

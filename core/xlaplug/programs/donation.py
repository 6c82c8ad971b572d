"""Offers parameters' memory for the results, as JAX's `donate_argnums` does."""

from collections.abc import Collection

from xlaplug.errors import InvalidArgumentError
from xlaplug.programs import hlo, signature
from xlaplug.programs.jaxlib_mlir import to_text

_DONOR = "jax.buffer_donor = true"


def in_hlo(module: bytes, parameters: Collection[int]) -> bytes:
    _check_exist(parameters, len(hlo.boundary(memoryview(module))[0]))
    return hlo.with_donors(module, parameters)


def in_stablehlo(code: bytes, parameters: Collection[int]) -> bytes:
    text = to_text(code, whole=True)
    spans = signature.parameter_spans(text) or []
    _check_exist(parameters, len(spans))
    pieces, done = [], 0
    for span in (spans[index] for index in sorted(parameters)):
        pieces += [text[done : span.start], _as_donor(text[span])]
        done = span.stop
    return "".join([*pieces, text[done:]]).encode()


def _as_donor(declaration: str) -> str:
    if signature.DONATED.search(declaration):
        return declaration
    ends = {token[0]: token.end() for token in signature.outer_punctuation(declaration, 0)}
    if "{" in ends:
        place = ends["{"]
        addition = _DONOR if declaration[place:].lstrip().startswith("}") else f"{_DONOR}, "
    else:
        place, addition = ends.get(">", len(declaration)), f" {{{_DONOR}}}"
    return declaration[:place] + addition + declaration[place:]


def _check_exist(parameters: Collection[int], count: int) -> None:
    if max(parameters) >= count:
        raise InvalidArgumentError(
            f"donate names parameter {max(parameters)}, but the program's main declares {count}. "
            "They are numbered from 0."
        )

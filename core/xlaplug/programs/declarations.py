"""Reads and edits the declaration of `main` in StableHLO text, without jaxlib's slow import."""

import re
from collections.abc import Iterable, Iterator

# One that is left open ends with its line, or it would be searched again from each quote within.
STRING = r'"(?:[^"\\\n]++|\\.)*+"?+'
STRING_OR_COMMENT = rf"{STRING}|//[^\n]*+"
_MAIN = re.compile(rf'(func\.func\s+(?:\w+\s+)?@"?main"?\s*\()|{STRING_OR_COMMENT}')
_PUNCTUATION = re.compile(rf"{STRING_OR_COMMENT}|->|[(\[{{<>}}\]),]")
_ARROW = re.compile(r"(?:\s|//[^\n]*+)*+->(?:\s|//[^\n]*+)*+")
_LONE_TYPE = re.compile(r"[!\w.]+(?:<(?:[^<>]++|<[^<>]*+>)*+>)?")
_TENSOR = re.compile(r"tensor<((?:[\d?*]+x)*+)(complex<\w+>|\w+)[>,]")


def parameter_spans(text: str) -> list[slice] | None:
    """Where `main` declares each parameter."""
    start = _parameters_start(text)
    return None if start is None else _items(text, start)[0]


def with_result_spans(text: str) -> tuple[str, list[slice]]:
    """The text with `main`'s results in brackets, where they can have attributes, and each one."""
    start = _parameters_start(text)
    arrow = None if start is None else _ARROW.match(text, _items(text, start)[1])
    if arrow is None:
        return text, []
    if lone := _LONE_TYPE.match(text, arrow.end()):
        text = replaced(text, [(slice(*lone.span()), f"({lone[0]})")])
    return text, _items(text, arrow.end() + 1)[0]


def type_in(parameter: str) -> str:
    return bare(parameter).partition(":")[2]


def tensor_parts(declared_type: str) -> tuple[list[str], str] | None:
    """The dimensions and the element type, as they are written."""
    tensor = _TENSOR.match(declared_type)
    return tensor and (tensor[1].split("x")[:-1], tensor[2])


def bare(declaration: str) -> str:
    return re.sub(rf"{STRING_OR_COMMENT}|\s", "", declaration)


def with_attribute(declaration: str, attribute: str) -> str:
    ends = {token[0]: token.end() for token in _outer_punctuation(declaration, 0)}
    if "{" in ends:
        place = ends["{"]
        addition = attribute if bare(declaration[place:]).startswith("}") else f"{attribute}, "
    else:
        place, addition = ends.get(">", len(declaration)), f" {{{attribute}}}"
    return declaration[:place] + addition + declaration[place:]


def replaced(text: str, changes: Iterable[tuple[slice, str]]) -> str:
    """The changes come in the order of the text."""
    pieces, done = [], 0
    for span, replacement in changes:
        pieces += [text[done : span.start], replacement]
        done = span.stop
    return "".join([*pieces, text[done:]])


def _parameters_start(text: str) -> int | None:
    return next((match.end() for match in _MAIN.finditer(text) if match[1]), None)


def _items(text: str, start: int) -> tuple[list[slice], int]:
    """Those of the list that is open at `start`, and where it ends."""
    spans = []
    for token in _outer_punctuation(text, start):
        if token[0] in (",", ")"):
            spans.append(slice(start, token.start()))
            start = token.end()
    return [span for span in spans if bare(text[span])], start


def _outer_punctuation(text: str, start: int) -> Iterator[re.Match[str]]:
    """The commas and outermost brackets of a list that is open at `start`, and its end."""
    depth = 0
    for token in _PUNCTUATION.finditer(text, start):
        if token[0] in (")", "]", "}", ">"):
            depth -= 1
        if depth < 0 or (depth == 0 and len(token[0]) == 1):
            yield token
        if depth < 0:
            return
        if token[0] in ("(", "[", "{", "<"):
            depth += 1

"""What a caller asks to have compiled, and what the plugin is then given."""

import re
import warnings
from collections.abc import Iterable
from typing import NamedTuple

from xlaplug.errors import Error, InvalidArgumentError
from xlaplug.numbers import whole
from xlaplug.programs import donation, hlo, limits
from xlaplug.programs.compile_options import Flags, Spread, read_flags
from xlaplug.programs.declarations import STRING_OR_COMMENT
from xlaplug.programs.jaxlib_mlir import is_bytecode, to_text
from xlaplug.programs.source import ProgramSource, read_program

# Bytecode spells out the names that it uses, so one without these needs no decoding.
_WORTH_DECODING = re.compile(
    rb"layout_mode|sharding|sdy\0|replica_id|partition_id|collective_|reduce_scatter"
    rb"|all_(?:reduce|gather|to_all)"
)
_MAY_NEST = re.compile(rb"\0(?:call|composite|case|if|while)(?:_v\d+)?\0")
_SPREAD = re.compile(
    r'"?mhlo\.num_(?P<kind>replicas|partitions)"?\s*=\s*(?P<count>\d{1,9})'
    rf"|(?P<shardy>\bsdy\.)|{STRING_OR_COMMENT}"
)


class Request(NamedTuple):
    """Checked, but with the program not yet looked into, so that a cache is asked cheaply."""

    code: bytes
    counts: dict[str, int]
    donate: tuple[int, ...]
    flags: Flags


class Prepared(NamedTuple):
    format: str
    code: bytes
    spread: Spread


def read_request(
    program: ProgramSource,
    replicas: int | None = None,
    partitions: int | None = None,
    donate: int | Iterable[int] = (),
    flags: Flags | None = None,
) -> Request:
    counts = {"replicas": replicas, "partitions": partitions}
    donors = (
        donate
        if isinstance(donate, Iterable) and getattr(donate, "shape", None) != ()
        else (donate,)
    )
    return Request(
        read_program(program),
        {name: whole(name, n, 1) for name, n in counts.items() if n is not None},
        tuple(sorted({whole("donate", number, 0) for number in donors})),
        read_flags({} if flags is None else flags),
    )


def prepare(request: Request) -> Prepared:
    code = request.code
    if hlo.is_text(code) or hlo.is_proto(code):
        spread = _spread(request, hlo.counts_in_text(code), shardy=b"xla.sdy." in code)
        module = hlo.from_text(code) if hlo.is_text(code) else code
        limits.check_hlo(module)
        if request.donate:
            module = donation.in_hlo(module, request.donate)
        return Prepared("hlo", module, spread)

    text = _text_to_check(code)
    limits.check_stablehlo(text)
    found = [match for match in _SPREAD.finditer(text) if match.lastgroup]
    stated = {match["kind"]: int(match["count"]) for match in found if match["kind"]}
    spread = _spread(request, stated, shardy=any(match["shardy"] for match in found))
    if request.donate:
        code = donation.in_stablehlo(code, request.donate)
    return Prepared("mlir", code, spread)


def _spread(request: Request, stated: dict[str, int], *, shardy: bool) -> Spread:
    # JAX states a count of 1 in every program, which does not stop it from being replicated.
    stated = {name: count for name, count in stated.items() if count > 1}
    for name, count in stated.items():
        if request.counts.get(name, count) != count:
            raise InvalidArgumentError(
                f"The program was lowered for {count} {name}, not {request.counts[name]}.",
                hint=f"Leave {name} out, or lower it again.",
            )
    return Spread(**(stated | request.counts), shardy=shardy)


def _text_to_check(code: bytes) -> str:
    must_decode = not is_bytecode(code) or _WORTH_DECODING.search(code)
    if not (must_decode or _MAY_NEST.search(code)):
        return ""
    try:
        return to_text(code)
    except Error:
        if must_decode:
            warnings.warn(
                "jaxlib cannot decode this program, so it was not checked for shardings and "
                "layouts, which would give wrong answers. Upgrade jaxlib, or pass the program as "
                "text.",
                stacklevel=1,
            )
        return ""

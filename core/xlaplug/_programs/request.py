"""Checks what a caller wants to compile, and prepares the program that the plugin is given."""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from xlaplug._base.jaxlib_adapter import count_flops, mlir_ir
from xlaplug._base.log import logger
from xlaplug._base.numbers import check_int
from xlaplug._programs import hlo, nesting, refusals, scan, signature
from xlaplug._programs.compile_options import Flags, Spread, read_flags
from xlaplug._programs.jaxlib_mlir import Module, is_bytecode, with_plain_mesh_names
from xlaplug._programs.source import ProgramSource, path_of, read_program
from xlaplug.errors import FailedPreconditionError, InvalidArgumentError, UnimplementedError

# Shardy's own output still has computations whose names begin in this way.
_SHARDY_IN_HLO = re.compile(rb"xla\.sdy\.(?!inlinable_)")
_COUNT_NOT_STATED = (
    "JAX's HLO does not state its number of devices, but its StableHLO does: lower(...).as_text()."
)


class Request(NamedTuple):
    """The checked arguments. The program is not parsed yet, so a cache lookup is cheap."""

    code: bytes
    counts: dict[str, int]
    donate: tuple[int, ...]
    flags: Flags
    path: os.PathLike[str] | None = None


class Prepared(NamedTuple):
    format: str
    code: bytes
    spread: Spread
    # This is shown only if the plugin accepts the program. Otherwise the plugin's error says more.
    warning: str = ""

    def estimate_flops(self) -> float:
        """Count with jaxlib, for one device, before optimization and with the work split evenly."""
        return count_flops(self.code, is_hlo=self.format == "hlo") / self.spread.partitions


def read_request(
    program: ProgramSource,
    replicas: int | None = None,
    partitions: int | None = None,
    donate: int | Iterable[int] = (),
    flags: Flags | None = None,
) -> Request:
    counts = {"replicas": replicas, "partitions": partitions}
    # A NumPy array without dimensions claims to be iterable, but it is one number.
    is_scalar = getattr(donate, "shape", None) == ()
    donors = donate if isinstance(donate, Iterable) and not is_scalar else (donate,)
    return Request(
        read_program(program),
        {name: check_int(name, n, 1) for name, n in counts.items() if n is not None},
        tuple(sorted({check_int("donate", number, 0) for number in donors})),
        read_flags({} if flags is None else flags),
        path_of(program),
    )


def prepare(request: Request) -> Prepared:
    """Refuse what a plugin would crash on or answer wrongly, and mark the donated parameters."""
    code = request.code
    if hlo.is_text(code) or hlo.is_proto(code):
        return _prepare_hlo(request)
    is_needed = request.donate or scan.may_affect_results(code, request.counts.get("partitions", 1))
    is_checked = scan.may_be_refused(code)
    if is_needed or is_checked or scan.may_have_escaped_mesh_names(code) or scan.may_crash(code):
        from xlaplug._programs import unparsed

        logger.debug("The program is not a plain one, so jaxlib parses it.")
        try:
            return _prepare_parsed(request, Module(code), is_checked=is_checked)
        except FailedPreconditionError as failure:
            logger.debug("jaxlib cannot parse the program: %s", failure.summary)
            text = "" if is_bytecode(code) else unparsed.normalize(code)
            unparsed.check(text)
            if is_needed or is_checked:
                return _prepare_unparsed(request, text, failure.summary)
    return Prepared("mlir", code, Spread(**request.counts, shardy=False))


def _prepare_hlo(request: Request) -> Prepared:
    from xlaplug._programs import boundary, hlo_operations, optimized_hlo
    from xlaplug._programs.older_fields import in_older_fields

    code = request.code
    spread = _spread(request, hlo.counts(code), shardy=bool(_SHARDY_IN_HLO.search(code)))
    module = code
    if hlo.is_text(code):
        hlo_operations.check_text(code)
        module = in_older_fields(hlo.from_text(code))
    nesting.check_hlo(memoryview(module))
    optimized_hlo.check_not_partitioned(module, spread.partitions)
    try:
        refusals.check(hlo_operations.read(memoryview(module)), spread)
    except InvalidArgumentError as error:
        if spread.shardy and spread.partitions == 1:
            raise error._with_context(hint=_COUNT_NOT_STATED) from None
        raise
    module = boundary.plain(optimized_hlo.unoptimized(module), spread.partitions)
    module = hlo_operations.with_listed_groups(module)
    if request.donate:
        _check_donors(request, len(hlo.entry_shapes(memoryview(module))[0]))
        module = hlo.with_donors(module, request.donate)
    return Prepared("hlo", module, spread)


def _prepare_parsed(request: Request, module: Module, *, is_checked: bool) -> Prepared:
    from xlaplug._programs import mlir_operations, unparsed

    if module.main is not None and not module.main.regions[0].blocks:
        raise unparsed.missing_body()
    code, parameters, results = request.code, module.parameters(), module.results()
    # Buffers are passed in the device's default layout, which gives the same values as any other.
    layouts = [x.attributes.pop("mhlo.layout_mode", None) for x in parameters + results]
    is_changed = any(x is not None and str(x) != '"default"' for x in layouts)
    spread = _spread(request, module.counts, shardy=module.uses_shardy)
    if is_checked:
        refusals.check(mlir_operations.read(module), spread)
        is_changed |= mlir_operations.list_groups(module)
    # Without a main, the plugin's error says what is wrong.
    if request.donate and module.main is not None:
        _check_donors(request, len(parameters))
        true = mlir_ir().BoolAttr.get(True, module.ir.context)
        for parameter in (parameters[index] for index in request.donate):
            if not signature.is_donated(parameter):
                parameter.attributes["jax.buffer_donor"] = true
        is_changed = True
    if scan.may_have_escaped_mesh_names(code) and module.has_escaped_mesh_names:
        code = with_plain_mesh_names(module.rewritten(parameters, results))
    elif is_changed:
        code = module.rewritten(parameters, results)
    return Prepared("mlir", code, spread)


def _prepare_unparsed(request: Request, text: str, reason: str) -> Prepared:
    """The plugin may be newer than jaxlib, so follow what is spelled as JAX spells it, and warn."""
    from xlaplug._programs import unparsed

    stated, layouts, shardy = unparsed.attributes(text, reason)
    for layout in layouts:
        _check_layout(layout)
    if is_bytecode(request.code):
        shardy = b"sdy" in request.code
    spread = _spread(request, stated, shardy=shardy)
    warning = (
        f"jaxlib cannot parse this program, so it was compiled for {spread}"
        f"{', and donate was ignored' if request.donate else ''}. Its device counts, layouts and "
        "operations were not fully checked, and may give wrong answers. Upgrade jaxlib. "
        f"The reason: {reason}"
    )
    return Prepared("mlir", request.code, spread, warning)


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


def _check_donors(request: Request, count: int) -> None:
    if (last := max(request.donate)) >= count:
        raise InvalidArgumentError(
            f"donate names parameter {last}, but the program's main declares {count}.",
            hint="Count the parameters from 0.",
        )


def _check_layout(layout: str) -> None:
    """Only the parser can remove a layout. XLA writes the row-major one as in {2,1,0}."""
    order = list(map(int, re.findall(r"\d{1,9}", layout.partition(":")[0])))
    if layout == "auto" or order != sorted(order, reverse=True):
        raise UnimplementedError(
            f"The program asks for the layout {layout[:100]} for a parameter or a result, but "
            "arrays are passed in the device's default layout.",
            hint="Upgrade jaxlib, so that it can parse the program and change the layout, or lower "
            "the program again with the default layouts.",
        )

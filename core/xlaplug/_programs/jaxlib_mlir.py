"""Reads and rewrites StableHLO with jaxlib's parser. `scan` decides when that is needed."""

import re
import warnings
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from xlaplug._base import jaxlib_adapter as jaxlib
from xlaplug._base.upstream import Upstream
from xlaplug._programs import nesting
from xlaplug._programs.array_type import BY_MLIR_NAME, ArrayType
from xlaplug.errors import FailedPreconditionError

PORTABLE = re.compile(rb"ML\xefR.StableHLO_v(\d{1,9})\.(\d{1,9})\.(\d{1,9})", re.DOTALL)
_CALL_ATTRIBUTES = ("callee", "decomposition", "called_computation", "called_computations")


class Declaration(NamedTuple):
    """A parameter or a result of `main`, with MLIR's objects for its type and attributes."""

    type: Any
    attributes: dict[str, Any]

    @property
    def array_type(self) -> ArrayType | None:
        """None unless it is a tensor of fixed shape with a known element type."""
        if not getattr(self.type, "has_static_shape", False):
            return None
        name = BY_MLIR_NAME.get(str(self.type.element_type))
        return ArrayType(name, tuple(self.type.shape)) if name else None


class Module:
    """A parsed program. Raises FailedPreconditionError if jaxlib is missing or cannot read it."""

    def __init__(self, code: bytes) -> None:
        self._is_text = not is_bytecode(code)
        if self._is_text:
            nesting.check_text(code)
        self.ir = jaxlib.parse_mlir(code)
        defined = self.children("func.func")
        functions = {nesting.symbol(x.attributes["sym_name"]): x for x in defined}
        self.main = functions.get("@main")
        self._functions, self._calls = functions, _call_graph(functions)
        nesting.check_calls(self._calls)

    def operations(self) -> Iterator[Any]:
        """Yield every operation, each before those inside it."""
        return (operation for operation, _ in _operations(self.ir.operation))

    def reachable_operations(self) -> Iterator[Any]:
        """Yield the operations in main and in all that it calls. XLA drops the others."""
        unread, pending = dict(self._functions), ["@main"]
        while pending:
            if (function := unread.pop(name := pending.pop(), None)) is not None:
                pending += map(str, self._calls[name].uses)
                yield from (operation for operation, _ in _operations(function))

    @cached_property
    def resources(self) -> set[str]:
        """The names of the resources that have data. The bindings show that only by printing."""
        printed = self.ir.operation.get_asm(binary=True).rpartition(b"dialect_resources: {")[2]
        return {x.decode(errors="replace") for x in re.findall(rb'\n {6}(.+?): "0x', printed)}

    def children(self, name: str) -> list[Any]:
        """Return the module's own operations of that name."""
        return [x.operation for x in self.ir.body.operations if x.operation.name == name]

    @property
    def has_older_shardings(self) -> bool:
        """Whether Shardy's annotations are strings named `xla.sdy.*`, as in older exports."""
        stated = self.ir.operation.attributes.get("mhlo.frontend_attributes")
        return isinstance(stated, jaxlib.mlir_ir().DictAttr) and "xla.sdy.meshes" in stated

    @property
    def uses_shardy(self) -> bool:
        operations = self.operations()
        return (
            self.has_older_shardings
            or any("sdy.sharding" in x.attributes for x in self.parameters() + self.results())
            or any(x.name.startswith("sdy.") or "sdy.sharding" in x.attributes for x in operations)
        )

    @property
    def has_escaped_mesh_names(self) -> bool:
        printed = self.ir.operation.get_asm(binary=True, large_elements_limit=16)
        return b"\\" in printed and with_plain_mesh_names(printed) != printed

    @property
    def counts(self) -> dict[str, int]:
        """`replicas` and `partitions`, where the program states them."""
        stated, integer = self.ir.operation.attributes, jaxlib.mlir_ir().IntegerAttr
        values = {x: stated.get(f"mhlo.num_{x}") for x in ("replicas", "partitions")}
        return {name: x.value for name, x in values.items() if isinstance(x, integer)}

    def parameters(self) -> list[Declaration]:
        return self._declarations("inputs", "arg_attrs")

    def results(self) -> list[Declaration]:
        return self._declarations("results", "res_attrs")

    def declare(
        self, parameters: Sequence[Declaration], results: Sequence[Declaration] = ()
    ) -> None:
        """Give main the attributes that these declarations now have."""
        ir = jaxlib.mlir_ir()
        with self.ir.context:
            for key, declarations in (("arg_attrs", parameters), ("res_attrs", results)):
                if self.main is not None and declarations:
                    dictionaries = [ir.DictAttr.get(x.attributes) for x in declarations]
                    self.main.attributes[key] = ir.ArrayAttr.get(dictionaries)

    def rewritten(
        self, parameters: Sequence[Declaration], results: Sequence[Declaration] = ()
    ) -> bytes:
        """Return the program as text, with the attributes that these declarations now have."""
        self.declare(parameters, results)
        # With locations, the plugin's errors point to lines of the text that the user wrote.
        return bytes(self.ir.operation.get_asm(binary=True, enable_debug_info=self._is_text))

    @jaxlib.translating_errors()
    def _declarations(self, side: str, key: str) -> list[Declaration]:
        if self.main is None:
            return []
        types = getattr(self.main.attributes["function_type"].value, side)
        dictionaries = self.main.attributes.get(key) or [()] * len(types)
        return [
            Declaration(declared_type, {entry.name: entry.attr for entry in dictionary})
            for declared_type, dictionary in zip(types, dictionaries, strict=True)
        ]


def is_bytecode(code: bytes) -> bool:
    return code.startswith(b"ML\xefR")


def to_text(code: bytes) -> str:
    """Return the program for display. Large constants in bytecode are left out."""
    if is_bytecode(code):
        return str(jaxlib.parse_mlir(code).operation.get_asm(large_elements_limit=16))
    return code.decode(errors="replace")


def import_older_shardings(code: bytes) -> bytes:
    """Return the program with `sdy.sharding` attributes. A wrong annotation aborts the process."""
    module = Module(code)
    # jaxlib 0.12 writes each mesh in both forms, and a second copy of it would crash the plugin.
    for mesh in module.children("sdy.mesh"):
        mesh.erase()
    jaxlib.import_older_shardings(module.ir)
    return module.rewritten(())


def with_plain_mesh_names(text: bytes) -> bytes:
    """Rename the meshes and axes whose printed names have escapes, on which XLA's Shardy aborts."""
    string = nesting.STRING.encode()
    declared = re.findall(rb"sdy\.mesh @(%b)|(%b)(=\d)?" % (string, string), text)
    names = {mesh or axis for mesh, axis, size in declared if mesh or size}

    def renamed(match: re.Match[bytes]) -> bytes:
        is_escaped_name = match[1] in names and b"\\" in match[1]
        return b'"_%b"' % match[1].hex().encode() if is_escaped_name else match[0]

    # A string after an equals sign is an attribute's value, which only looks like such a name.
    return re.sub(rb"= %b|(%b)" % (string, string), renamed, text)


def serialize(code: bytes, version: str, *, keep_shardy: bool = False) -> bytes:
    """Return a portable artifact of that StableHLO version, with newer operations expanded."""
    try:
        return jaxlib.serialize_stablehlo(code, version, keep_shardy=keep_shardy)
    except FailedPreconditionError as failure:
        if not Upstream.NO_FUSED_MULTIPLY_ADD.search(failure._upstream):
            raise
    split = _split_fused_multiply_adds(code)
    converted = jaxlib.serialize_stablehlo(split, version, keep_shardy=keep_shardy)
    warnings.warn(
        f"StableHLO {version} has no fused multiply-add, so each became a multiply and an add, "
        "which may round twice. A program from jax.export does the same without this warning.",
        stacklevel=1,
    )
    return converted


@jaxlib.translating_errors()
def _split_fused_multiply_adds(code: bytes) -> bytes:
    """JAX emits these for erf and normal samples, and jaxlib has no expansion for them."""
    module, ir = jaxlib.parse_mlir(code), jaxlib.mlir_ir()
    for fused in [op for op, _ in _operations(module.operation) if op.name == "stablehlo.fma"]:
        a, b, c = fused.operands
        with module.context, ir.InsertionPoint(fused), fused.location:
            product = ir.Operation.create("stablehlo.multiply", [c.type], [a, b])
            total = ir.Operation.create("stablehlo.add", [c.type], [product.result, c])
        fused.result.replace_all_uses_with(total.result)
        fused.erase()
    return bytes(module.operation.get_asm(binary=True))


def _call_graph(functions: dict[str, Any]) -> dict[Hashable, nesting.Node]:
    """Leave out the private functions that nothing calls, because XLA drops them."""
    array, graph = jaxlib.mlir_ir().ArrayAttr, dict[Hashable, nesting.Node]()
    visibilities = {name: str(x.attributes.get("sym_visibility")) for name, x in functions.items()}
    pending = ["@main", *(name for name in functions if visibilities[name] != '"private"')]
    while pending:
        if (name := pending.pop()) in graph or name not in functions:
            continue
        node = graph[name] = nesting.Node()
        for operation, depth in _operations(functions[name]):
            node.depth, stated = max(node.depth, depth), operation.attributes
            for value in (stated[key] for key in _CALL_ATTRIBUTES if key in stated):
                for callee in map(nesting.symbol, value if isinstance(value, array) else [value]):
                    node.use(callee, depth)
                    pending.append(callee)
    return graph


def _operations(root: Any) -> Iterator[tuple[Any, int]]:
    """Yield each operation with the number of regions around it."""
    pending = [(root, 0)]
    while pending:
        operation, depth = pending.pop()
        yield operation, depth
        blocks = (block for region in operation.regions for block in region.blocks)
        pending += [(x.operation, depth + 1) for block in blocks for x in block.operations]

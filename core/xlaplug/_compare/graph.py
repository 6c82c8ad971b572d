"""A program as a list of steps with its calls inlined, from which any part can be cut."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from xlaplug._base import jaxlib_adapter as jaxlib
from xlaplug._compare.locations import Locations
from xlaplug._programs import nesting
from xlaplug._programs.array_type import ArrayType
from xlaplug._programs.device_groups import COLLECTIVES
from xlaplug._programs.jaxlib_mlir import Declaration, Module

TOKEN = "!stablehlo.token"
SHARDING_ATTRIBUTES = ("sdy.sharding", "mhlo.sharding")
_MARKERS = ("sdy.sharding_constraint", "sdy.reshard", "sdy.propagation_barrier")
_CONTROL_FLOW = ("stablehlo.while", "stablehlo.case", "stablehlo.if", "sdy.manual_computation")
_KNOWS_ITS_DEVICE = {*COLLECTIVES, "replica-id", "partition-id", "manual-computation"}
_SYMBOL = re.compile(rf"@(?:[\w.$-]+|{nesting.STRING})")


@dataclass(eq=False)
class Variable:
    """A value of the program. `array` is None for a token, a tuple or a dynamic shape."""

    type: str
    array: ArrayType | None
    producer: "Step | None" = None
    # The attribute that says how a parameter or a result of the whole program is split.
    sharding: str = ""


class Block(NamedTuple):
    parameters: Sequence[Variable]
    steps: Sequence["Step"]
    results: Sequence[Variable]
    terminator: str = "func.return"


@dataclass(eq=False)
class Step:
    """One operation. `attributes` has the text of each attribute."""

    name: str
    operands: Sequence[Variable]
    results: Sequence[Variable]
    attributes: Mapping[str, str]
    regions: Sequence[Block] = ()
    location: str | None = None
    # MLIR's own object, and for a composite the steps that it stands for.
    source: Any = None
    decomposition: Block | None = None

    def nested(self) -> Iterator["Step"]:
        """Yield this step and all those in its regions."""
        yield self
        for inner in (step for region in self.regions for step in region.steps):
            yield from inner.nested()

    @cached_property
    def inputs(self) -> list[Variable]:
        """The operands, and the outer values that the regions use."""
        found = dict.fromkeys(self.operands)
        for region in self.regions:
            own = {*region.parameters, *(x for step in region.steps for x in step.results)}
            used = [*(x for step in region.steps for x in step.inputs), *region.results]
            found |= dict.fromkeys(x for x in used if x not in own)
        return list(found)

    @cached_property
    def target(self) -> str:
        """The name that a custom call or a composite stands for."""
        return self.attributes.get("call_target_name", self.attributes.get("name", "")).strip('"')

    @cached_property
    def operation(self) -> str:
        """The name for a report. JAX sends the operations of CHLO as composites."""
        return self.target if self.target.startswith("chlo.") else self.name

    @cached_property
    def dtype(self) -> str:
        """The element type by which a report files it."""
        named_by_operand = ("compare", "is_finite", "sort", "reduce", "abs", "real", "imag", "dot")
        by_operand = self.name.partition(".")[2].removesuffix("_general") in named_by_operand
        results = self.results[::-1] if self.name.endswith("rng_bit_generator") else self.results
        values = [*self.operands, *results] if by_operand else [*results, *self.operands]
        return next((x.array.dtype_name for x in values if x.array), "none")

    @cached_property
    def is_marker(self) -> bool:
        """Whether it only says how a value is split, and so does nothing on one device."""
        return self.name in _MARKERS or self.target in ("Sharding", "LayoutConstraint")

    @property
    def is_random(self) -> bool:
        """Whether StableHLO leaves its values to the plugin."""
        return self.name == "stablehlo.rng" or "DEFAULT" in self.attributes.get("rng_algorithm", "")

    @property
    def is_control_flow(self) -> bool:
        return self.name in _CONTROL_FLOW

    @cached_property
    def needs_devices(self) -> bool:
        names = (x.name.partition(".")[2].replace("_", "-") for x in self.nested())
        return not _KNOWS_ITS_DEVICE.isdisjoint(names)


class Graph:
    """`main` has the program's steps. Lines of text without locations are named after `file`."""

    def __init__(self, module: Module, file: str | None = None) -> None:
        self.module = module
        self.has_callbacks = False
        named = module.children("func.func") + module.children("sdy.mesh")
        self._symbols = {nesting.symbol(x.attributes["sym_name"]): x for x in named}
        self._locations = Locations(module, file)
        self._placed: set[Step] = set()
        self._types: dict[Any, tuple[str, ArrayType | None]] = {}
        self.main = self._block(self._body("main"), {}, None)
        declared = module.parameters() + module.results()
        for value, declaration in zip(
            [*self.main.parameters, *self.main.results], declared, strict=True
        ):
            stated = [x for x in SHARDING_ATTRIBUTES if x in declaration.attributes]
            if stated and not value.sharding:
                value.sharding = f"{stated[0]} = {declaration.attributes[stated[0]]}"

    def definitions(self, text: str) -> list[str]:
        """Return the text of each function and mesh that `text` names, directly or not."""
        found: dict[str, str] = {}
        pending = _SYMBOL.findall(text)
        while pending:
            if (name := pending.pop()) in self._symbols and name not in (*found, "@main"):
                found[name] = self._symbols[name].get_asm(use_local_scope=True)
                pending += _SYMBOL.findall(found[name])
        return list(found.values())

    def mesh(self, reference: Any) -> Any:
        """Return the attribute of a mesh that a sharding names or has inline."""
        named = self._symbols.get(str(reference))
        return reference if named is None else named.attributes["mesh"]

    def _variable(self, value: Any) -> Variable:
        if (mlir_type := value.type) not in self._types:
            is_bounded = getattr(mlir_type, "encoding", None) is not None
            array = None if is_bounded else Declaration(mlir_type, {}).array_type
            self._types[mlir_type] = str(mlir_type), array
        return Variable(*self._types[mlir_type])

    def _block(self, block: Any, names: dict[Any, Variable], caller: str | None) -> Block:
        parameters = [self._variable(x) for x in block.arguments]
        steps: list[Step] = []
        results = self._inline(block, parameters, names, steps, caller)
        return Block(parameters, steps, results, block.operations[-1].operation.name)

    def _inline(
        self,
        block: Any,
        arguments: Sequence[Variable],
        names: dict[Any, Variable],
        steps: list[Step],
        caller: str | None,
    ) -> list[Variable]:
        """Append the block's operations to `steps`, and return its results."""
        names.update(zip(block.arguments, arguments, strict=True))
        *body, end = (x.operation for x in block.operations)
        for operation in body:
            operands = [names[x] for x in operation.operands]
            location = self._locations.of(operation, caller)
            if operation.name == "func.call":
                callee = self._body(operation.attributes["callee"])
                results = self._inline(callee, operands, {}, steps, location)
            elif operation.name == "sdy.named_computation":
                inner = operation.regions[0].blocks[0]
                results = self._inline(inner, operands, names, steps, location)
            else:
                step = self._step(operation, operands, names, location)
                self._place_constants(step)
                results = list(step.results)
                if step.results:
                    steps.append(step)
            names.update(zip(operation.results, results, strict=True))
        return [names[x] for x in end.operands]

    def _step(
        self,
        operation: Any,
        operands: list[Variable],
        names: dict[Any, Variable],
        location: str | None,
    ) -> Step:
        stated = operation.attributes
        # The bindings have no class for a complex constant, but they print it with its name.
        pairs = ((stated[index].name, str(stated[index])) for index in range(len(stated)))
        attributes = {x: text.removeprefix(f"NamedAttribute({x}=")[:-1] for x, text in pairs}
        results = [self._variable(x) for x in operation.results]
        regions = [self._block(x.blocks[0], names, location) for x in operation.regions]
        name = "stablehlo.constant" if operation.name == "sdy.constant" else operation.name
        step = Step(name, operands, results, attributes, regions, location, operation)
        if "callback" in step.target and all(x.type == TOKEN for x in results):
            # It only prints or logs, in a process that no longer exists.
            step, self.has_callbacks = Step("stablehlo.after_all", [], results, {}), True
        elif name == "stablehlo.composite":
            step.decomposition = self._block(self._body(stated["decomposition"]), {}, location)
        for result in results:
            result.producer = step
        return step

    def _place_constants(self, user: Step) -> None:
        """JAX gives a constant the line of the whole function, so take that of its first user."""
        for step in (x.producer for x in user.operands if x.producer):
            if step.name == "stablehlo.constant" and step not in self._placed and user.location:
                step.location = user.location
                self._placed.add(step)

    def _body(self, reference: Any) -> Any:
        return self._symbols[nesting.symbol(reference)].regions[0].blocks[0]


def read_graph(module: Module, file: str | None = None) -> Graph:
    """Raises FailedPreconditionError if the program has a form that cannot be cut."""
    with jaxlib.translating_errors():
        return Graph(module, file)

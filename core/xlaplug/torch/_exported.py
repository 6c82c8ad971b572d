"""Reads a `torch.export` program for `Client.load_model`."""

import warnings
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from xlaplug._base.text import short_repr
from xlaplug._programs.array_type import ArrayType
from xlaplug._programs.models.exported import ExportedModel, NamedType, StaticProgram
from xlaplug.errors import Error, InvalidArgumentError, UnimplementedError
from xlaplug.torch import _dimensions, _merged_inputs, _retracing
from xlaplug.torch._call_trees import Parameters, Tree, leaf_names
from xlaplug.torch._decompositions import check_quantiles
from xlaplug.torch._lowering import lower_graph
from xlaplug.torch._pt2_files import load_program
from xlaplug.torch._stored_weights import StoredWeights
from xlaplug.torch._tensors import Tensor, as_numpy, numpy_dtype, torch

_MUTATIONS = {"BUFFER_MUTATION", "PARAMETER_MUTATION", "USER_INPUT_MUTATION"}
# A size, or a number that is computed from sizes, is returned as an array without dimensions.
_NUMBER_DTYPES = {
    "SymIntArgument": torch.int64,
    "SymBoolArgument": torch.bool,
    "SymFloatArgument": torch.float64,
}


def read(source: Any, name: str) -> ExportedModel:
    if not isinstance(source, bytes):
        return _TorchModel(source, name)
    program = load_program(source, name)
    try:
        return _TorchModel(program, name)
    except (AttributeError, LookupError, TypeError, ValueError) as failure:
        if isinstance(failure, Error):
            raise
        # PyTorch's reader accepts a file whose parts are missing or do not match.
        raise InvalidArgumentError(
            f"{name} has a program that xlaplug cannot read: {short_repr(failure)}.",
            hint="Export it again with the installed PyTorch.",
        ) from failure


class _Constant(NamedTuple):
    """An argument that is not a tensor, and whose value the export has built into the graph."""

    name: str
    value: Any

    def check(self, given: Any) -> None:
        plain = given.item() if isinstance(given, np.generic) else given
        # By their text, 1, 1.0 and True differ, as do 0.0 and -0.0, and NaN equals itself.
        if type(plain) is not type(self.value) or repr(plain) != repr(self.value):
            raise InvalidArgumentError(
                f"The argument {self.name} is {short_repr(given)}, but the export has fixed it as "
                f"{self.value!r}.",
                hint="Pass that value, or export the model again with the other one. An argument "
                "that varies must be a tensor.",
            )


class _TorchModel(ExportedModel):
    def __init__(self, program: Any, name: str) -> None:
        self.name = _class_name(program)
        signature = program.graph_signature
        self._input_specs, self._output_specs = signature.input_specs, signature.output_specs
        self._refuse_other_kinds(name)
        self._graph = _retracing.prepare(program.graph_module)
        check_quantiles(self._graph)
        self._stored = StoredWeights(program)
        self.weights = self._stored.arrays(program)
        self.weight_aliases = {x: y for x, y in self._stored.names.items() if x != y}
        self._ranges = dict(program.range_constraints)
        self._guards = list(getattr(program, "_guards_code", ()))
        self._has_warned = False
        self._read_inputs(program)
        self._read_outputs(program)

    def flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        leaves = self._parameters.flatten(args, kwargs)
        for index, constant in reversed(self._constants.items()):
            if (given := leaves.pop(index)) is not constant.value:
                constant.check(given)
        return leaves

    def unflatten(self, results: Sequence[Any]) -> Any:
        leaves = list(results)
        for index, value in self._constant_results.items():
            leaves.insert(index, value)
        try:
            return self._result_spec.unflatten(leaves)
        except Exception as failure:
            raise UnimplementedError(
                f"The class of the model's result cannot hold buffers ({failure!r:.300}).",
                hint="Export a wrapper that returns tuples, lists and dicts of tensors.",
            ) from failure

    def skeleton(self, leaves: Sequence[int]) -> object:
        if any(x.value is not None for x in self._constants.values()):
            return None
        return self._parameters.skeleton(self._with_constants(leaves))

    def unwrap(self, index: int, leaf: object) -> object:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        name = self.inputs[index].name
        if name in self._strided and (leaf.storage_offset() or not leaf.is_contiguous()):
            raise InvalidArgumentError(
                f"The input {name} is a view, and the model reads its memory with as_strided. "
                "On the device it has only its own elements.",
                hint="Pass a copy, from clone(memory_format=torch.contiguous_format).",
            )
        return as_numpy(leaf)

    def _lower(self, types: Sequence[ArrayType], platform: str) -> StaticProgram:
        shapes = [x.shape for x in types]
        sizes = _dimensions.solve_sizes(self._examples, shapes, self._ranges)
        with _retracing.fake_tensors():
            inputs = [
                torch.empty_permuted(shape, sizes.dimension_order(x), dtype=x.dtype)
                for x, shape in zip(self._examples.values(), shapes, strict=True)
            ]
            leaves = self._with_constants(inputs)
            _dimensions.check_guards(self._guards, self._parameters.trees, leaves)
            arguments = [*self._stored.examples(), *inputs]
            graph, mutated = _retracing.retrace(partial(self._run, sizes), arguments)
        updates = tuple(map(self._updated_weight, mutated))
        # The graph returns the new weights first, and the program returns them after the outputs.
        output = graph.graph.output_node()
        (returned,) = output.args
        output.args = ((*returned[len(updates) :], *returned[: len(updates)]),)
        # An operator with a side effect adds a first argument. The lowering refuses the operator.
        tokens = [None] * (len(graph.graph.find_nodes(op="placeholder")) - len(arguments))
        text, checks = lower_graph(graph, [*tokens, *arguments], self.name)
        self._check_dtypes(returned[len(updates) :])
        if sizes.below_minimum and not self._has_warned:
            self._has_warned = True
            warnings.warn(sizes.below_minimum[0], RuntimeWarning, stacklevel=1)
        errors = tuple(check.error for check in checks)
        indices = tuple(range(len(inputs)))
        return StaticProgram(text.encode(), self._stored.distinct, indices, updates, errors)

    def _run(self, sizes: _dimensions.Sizes, *tensors: Tensor) -> list[Tensor]:
        """Run the graph on the weights and the inputs, and change them in place where it does."""
        weights = dict(zip(self._stored.distinct, tensors, strict=False))
        inputs = dict(zip(self._examples, tensors[len(weights) :], strict=True))
        _merged_inputs.require_equal(self._merged, inputs)
        leaves = iter(self._with_constants(inputs.values()))
        arguments, by_target = [], {}
        for spec in self._input_specs:
            is_input = spec.kind.name == "USER_INPUT"
            arguments.append(next(leaves) if is_input else weights[self._stored.names[spec.target]])
            by_target[spec.kind.name == "USER_INPUT", spec.target or spec.arg.name] = arguments[-1]
        results = _retracing.run_graph(self._graph, sizes, *arguments)
        outputs, changes = [], []
        # A result may be a view of an argument that is about to change.
        for spec, result in zip(self._output_specs, results, strict=True):
            if spec.kind.name in _MUTATIONS:
                target = by_target[spec.kind.name == "USER_INPUT_MUTATION", spec.target]
                changes.append((target, result.clone()))
            elif (dtype := _NUMBER_DTYPES.get(_kind(spec))) is not None:
                outputs.append(torch.full((), result, dtype=dtype))
            elif _kind(spec) == "TensorArgument":
                outputs.append(result.clone())
        for target, value in changes:
            target.copy_(value)
        return outputs

    def _with_constants(self, inputs: Iterable[Tensor]) -> list[Any]:
        leaves = list(inputs)
        for index, constant in self._constants.items():
            leaves.insert(index, constant.value)
        return leaves

    def _updated_weight(self, index: int) -> str:
        names = self._stored.distinct
        if index >= len(names):
            raise UnimplementedError(
                f"The model changes its input {self.inputs[index - len(names)].name} in "
                "place, which the caller would not see.",
                hint="In forward, clone that input first and return its new value. State that the "
                "model keeps between calls can be a registered buffer.",
            )
        self._stored.check_not_shared(names[index])
        return names[index]

    def _check_dtypes(self, results: Sequence[Any]) -> None:
        for declared, node in zip(self.outputs, results, strict=True):
            if (found := numpy_dtype(node.meta["val"].dtype).name) != declared.dtype_name:
                raise UnimplementedError(
                    f"The output {declared.name} was exported as {declared.dtype_name}, but the "
                    f"graph computes it as {found}.",
                    hint="A graph does not record torch.set_default_dtype, or a torch.autocast "
                    "around the export. Put the dtypes or the autocast into forward.",
                )

    def _refuse_other_kinds(self, name: str) -> None:
        for spec in self._input_specs:
            if _kind(spec) not in ("TensorArgument", "ConstantArgument", *_NUMBER_DTYPES):
                raise UnimplementedError(
                    f"{name} has an operator with a side effect, or an object that is not a "
                    f"tensor ({spec.arg.name}).",
                    hint="Export a module that only computes tensors from tensors.",
                )
        if {x.kind.name for x in self._output_specs} - {"USER_OUTPUT", *_MUTATIONS}:
            raise UnimplementedError(
                f"{name} has a backward pass.", hint="Export only the forward pass."
            )

    def _read_inputs(self, program: Any) -> None:
        call = program.module_call_graph[0].signature
        self._parameters = Parameters(call.in_spec, call.forward_arg_names)
        pairs = zip(self._input_specs, program.graph.find_nodes(op="placeholder"), strict=True)
        given = [(spec, node) for spec, node in pairs if spec.kind.name == "USER_INPUT"]
        self._constants: dict[int, _Constant] = {}
        self._examples: dict[str, Tensor] = {}
        names = leaf_names(self._parameters.paths)
        placeholders = {name: node for name, (_, node) in zip(names, given, strict=True)}
        self._merged = _merged_inputs.find_merged(program, placeholders)
        self._strided = {name for name, node in placeholders.items() if _strides_matter(node)}
        for index, name in enumerate(names):
            spec, node = given[index]
            if _kind(spec) == "ConstantArgument":
                self._constants[index] = _Constant(name, spec.arg.value)
            elif _kind(spec) == "TensorArgument":
                self._examples[name] = node.meta["val"]
            else:
                raise UnimplementedError(
                    f"The argument {name} is a dynamic Python number, which is not supported.",
                    hint="Pass it as a tensor, or leave it out of dynamic_shapes to fix its value.",
                )
        self.inputs = tuple(_named_type(name, x) for name, x in self._examples.items())

    def _read_outputs(self, program: Any) -> None:
        self._result_spec = program.call_spec.out_spec
        pairs = zip(self._output_specs, program.graph.output_node().args[0], strict=True)
        returned = [(spec, node) for spec, node in pairs if spec.kind.name == "USER_OUTPUT"]
        self._constant_results: dict[int, Any] = {}
        tree, outputs = Tree(self._result_spec), []
        for index, name in enumerate(leaf_names(list(tree.paths()))):
            spec, node = returned[index]
            if _kind(spec) == "ConstantArgument":
                self._constant_results[index] = spec.arg.value
            elif (dtype := _NUMBER_DTYPES.get(_kind(spec))) is not None:
                outputs.append(NamedType(name, numpy_dtype(dtype).name, ()))
            else:
                outputs.append(_named_type(name, node.meta["val"]))
        self.outputs = tuple(outputs)
        constants = self._constant_results.values()
        self.has_plain_result = tree.is_plain and all(x is None for x in constants)


def _class_name(program: Any) -> str:
    """Each node lists the modules that it is in, and the exported one has an empty path."""
    stacks = (node.meta.get("nn_module_stack") or {} for node in program.graph.nodes)
    classes = (kind for stack in stacks for path, kind in stack.values() if not path)
    return str(next(classes, "forward")).rpartition(".")[2]


def _strides_matter(node: Any) -> bool:
    """Whether `as_strided` reads this node's memory, directly or through other views."""
    return any(
        "as_strided" in str(user.target) or (_retracing.is_view(user) and _strides_matter(user))
        for user in node.users
        if user.args and user.args[0] is node
    )


def _kind(spec: Any) -> str:
    return type(spec.arg).__name__


def _named_type(name: str, example: Tensor) -> NamedType:
    return NamedType(name, numpy_dtype(example.dtype).name, _dimensions.symbolic_shape(example))

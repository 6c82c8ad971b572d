"""Reads a `jax.export` artifact with JAX's own reader, without starting any backend of JAX."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xlaplug._base.log import logger
from xlaplug._base.upstream import Upstream
from xlaplug._programs.array_type import ArrayType
from xlaplug._programs.models.exported import (
    MOST_PORTABLE,
    ExportedModel,
    NamedType,
    StaticProgram,
)
from xlaplug.errors import DataLossError, Error, FailedPreconditionError, InvalidArgumentError
from xlaplug.jax import _internals
from xlaplug.jax._exported_program import ExportedProgram
from xlaplug.jax._pytrees import Parameters, is_plain, leaf_names

jax: Any = import_module("jax")

# Unless its 64-bit mode is on, JAX converts each argument of these dtypes.
_NARROWED = {"float64": "float32", "complex128": "complex64", "int64": "int32", "uint64": "uint32"}


def read(source: Any, name: str) -> ExportedModel:
    program = None
    try:
        exported = jax.export.deserialize(source) if isinstance(source, bytes) else source
        program = ExportedProgram(exported)
        _check_agreement(exported, program)
        return JaxModel(exported, program)
    except (ImportError, MemoryError):
        raise
    except Exception as failure:
        if isinstance(failure, Error) and program is not None:
            raise
        # The reader checks nothing, so a damaged file may raise any exception.
        if node := Upstream.UNREGISTERED_PYTREE.search(str(failure)):
            raise FailedPreconditionError(
                f"{name} has the custom pytree node {node[1]}, which this process has not "
                "registered.",
                hint="Before loading it, call jax.export.register_namedtuple_serialization or "
                "register_pytree_node_serialization as the exporting program did. Or export it "
                "with only dicts, lists and tuples.",
            ) from None
        raise DataLossError(
            f"{name} is from jax.export, but JAX {jax.__version__} cannot read it: "
            f"{str(failure)[:500].rstrip('.')}.",
            hint="Upgrade JAX if a newer one wrote it. Otherwise copy or export it again.",
        ) from failure


def _check_agreement(exported: Any, program: ExportedProgram) -> None:
    """The artifact describes its program a second time, and damage may change only one."""
    kept = list(exported.module_kept_var_idx)
    is_ordered = kept == sorted(set(kept).intersection(range(len(exported.in_avals))))
    if not is_ordered or len(exported.out_avals) != program.result_count or not exported.platforms:
        raise ValueError("its description does not match its program")


class JaxModel(ExportedModel):
    def __init__(self, exported: Any, program: ExportedProgram) -> None:
        self._program, self._avals = program, exported.in_avals
        self._kept = tuple(exported.module_kept_var_idx)
        self._parameters = _parameters(exported, dict(zip(self._kept, program.names, strict=True)))
        self._results = exported.out_tree
        self.has_plain_result = is_plain(exported.out_tree)
        self.name = exported.fun_name
        self.platforms = tuple(exported.platforms)
        self.mesh_axes = program.mesh_axes
        self.donated = frozenset(self._kept[position] for position in program.donated)
        self.inputs = tuple(map(_named_type, self._parameters.leaf_names, exported.in_avals))
        results = leaf_names({"": exported.out_tree.unflatten(exported.out_avals)})
        self.outputs = tuple(map(_named_type, [x or "result" for x in results], exported.out_avals))
        self.specs = {self._kept[position]: spec for position, spec in program.specs.items()}

    def flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        return self._parameters.flatten(args, kwargs)

    def unflatten(self, results: Sequence[Any]) -> Any:
        return self._results.unflatten(results)

    def skeleton(self, leaves: Sequence[int]) -> object:
        return self._parameters.skeleton(leaves)

    def bind(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[dict[int, Any], Parameters]:
        return self._parameters.bind(args, kwargs)

    def is_immutable(self, leaf: object) -> bool:
        return isinstance(leaf, jax.Array)

    def unwrap(self, index: int, leaf: Any) -> object:
        if not isinstance(leaf, jax.Array):
            return leaf
        name, expected = self.inputs[index].name, self._avals[index].dtype
        if isinstance(leaf, jax.core.Tracer):
            raise InvalidArgumentError(
                f"The input {name} is being traced by JAX.",
                hint="Call the model outside jax.jit and jax.grad, or use Exported.call there.",
            )
        if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            if leaf.dtype != expected:
                raise InvalidArgumentError(
                    f"The input {name} has the dtype {leaf.dtype}, but the model takes {expected}.",
                    hint="Make the key in the same way as the one that it was exported with.",
                )
            leaf = jax.random.key_data(leaf)
        try:
            # A view from np.asarray would keep the leaf alive, and with it the copy on the device.
            return leaf.__array__()
        except RuntimeError as failure:
            raise InvalidArgumentError(
                f"JAX cannot read the input {name}: {str(failure).splitlines()[0].rstrip('.')}.",
                hint="Pass an array that is whole in this process, and not deleted or donated.",
            ) from failure

    def as_declared(self, index: int, array: NDArray[Any]) -> NDArray[Any]:
        declared = self.inputs[index]
        if array.dtype == jax.dtypes.float0 == self._avals[index].dtype:
            return np.zeros(array.shape, bool)
        if _NARROWED.get(array.dtype.name) != declared.dtype_name:
            return array
        with np.errstate(over="ignore"):
            narrow = array.astype(declared.dtype_name)
        is_integer = array.dtype.kind in "iu"
        lost = narrow != array if is_integer else np.isfinite(array) & ~np.isfinite(narrow)
        if lost.any():
            raise InvalidArgumentError(
                f"The input {declared.name} has the value {array[lost][0]}, which does not fit "
                f"{declared.dtype_name}.",
                hint="Pass values in that type's range, or export the model with jax_enable_x64.",
            )
        return narrow

    def _lower(self, types: Sequence[ArrayType], platform: str) -> StaticProgram:
        chosen = next(x for x in (platform, MOST_PORTABLE, *self.platforms) if x in self.platforms)
        if chosen != platform:
            logger.debug("The model has no code for %s, so that for %s is used.", platform, chosen)
        try:
            kept = [types[index] for index in self._kept]
            code = self._program.with_types(kept, self.platforms.index(chosen))
        except FailedPreconditionError as failure:
            if not failure._upstream:
                raise
            raise self._not_refined(types, failure._upstream) from None
        return StaticProgram(code, (), self._kept)

    def _not_refined(self, types: Sequence[ArrayType], message: str) -> Exception:
        shapes = "; ".join(
            f"{declared.name} is {given} for {declared}"
            for declared, given in zip(self.inputs, types, strict=True)
            if declared.shape != given.shape
        )
        if assertion := Upstream.SHAPE_ASSERTION.search(message):
            return InvalidArgumentError(
                f"The inputs ({shapes}) do not match {assertion[1]}",
                hint="Pass shapes that satisfy it, or export the model with other constraints.",
            )
        return FailedPreconditionError(
            f"jaxlib cannot fix the model's shapes{shapes and f' ({shapes})'}: {message}",
            hint="Export the model with fixed shapes and for one platform, or upgrade JAX.",
        )._quoting(message)


def _parameters(exported: Any, names: dict[int, str | None]) -> Parameters:
    """`names` has the name of the Python parameter for each leaf that the program uses."""
    args, kwargs = exported.in_tree.unflatten(exported.in_avals)
    found, start = [], 0
    for argument in args:
        end = start + len(jax.tree.leaves(argument))
        found.append(next(filter(None, map(names.get, range(start, end))), None))
        start = end
    # The arguments that a function takes as *args all have the same name.
    taken = [*found, *kwargs]
    unique = [name if taken.count(name) == 1 else None for name in found]
    positional = {}
    for position, (name, argument) in enumerate(zip(unique, args, strict=True)):
        if name is None:
            name = f"arg{position}"
            while name in taken:
                name += "_"
        positional[name] = argument
    return Parameters(positional, kwargs)


def _named_type(name: str, aval: Any) -> NamedType:
    array = _internals.physical_type(aval)
    # The gradient of an integer has a dtype without values, which a program holds as booleans.
    dtype_name = "bool" if array.dtype == jax.dtypes.float0 else array.dtype.name
    shape = (str(x) if jax.export.is_symbolic_dim(x) else int(x) for x in array.shape)
    return NamedType(name, dtype_name, tuple(shape))

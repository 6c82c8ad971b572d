"""Guards against an export that got one tensor as the example of several inputs.

PyTorch's tracer then reads only one of those inputs, and ignores the others without a word.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from xlaplug.torch._call_trees import pytree
from xlaplug.torch._tensors import Tensor, torch


def find_merged(program: Any, placeholders: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Return the name of each ignored input, with that of the input which is read in its place."""
    examples = pytree.tree_leaves(program.example_inputs)
    if len(examples) != len(placeholders):
        return []
    tensors = {
        name: x for name, x in zip(placeholders, examples, strict=True) if torch.is_tensor(x)
    }
    read = {id(x): name for name, x in tensors.items() if _is_read(placeholders[name])}
    ignored = (name for name in tensors if not _is_read(placeholders[name]))
    return [(name, read[id(tensors[name])]) for name in ignored if id(tensors[name]) in read]


def _is_read(placeholder: Any) -> bool:
    """A dynamic size may be taken from any of the merged inputs."""
    return any(not str(x.target).startswith("aten.sym_") for x in placeholder.users)


def require_equal(merged: Sequence[tuple[str, str]], inputs: Mapping[str, Tensor]) -> None:
    """Add assertions to the trace, because the graph is right while those inputs are equal."""
    for ignored, read in merged:
        x, y = inputs[ignored], inputs[read]
        equal = (x == y) | (x != x) & (y != y) if x.shape == y.shape else x.new_zeros(())
        torch.ops.aten._assert_async.msg(
            equal.all(),
            f"The inputs {ignored} and {read} must be equal, because the export got one tensor as "
            f"the example of both, and reads only {read}. Export it with a tensor for each.",
        )

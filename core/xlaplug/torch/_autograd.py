"""Adjusts autograd's node for a compiled graph, where it would silently differ from eager mode."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from xlaplug.errors import UnimplementedError
from xlaplug.torch._tensors import Tensor, torch

_RUN_EAGERLY = "Run this part eagerly."


class _Link(torch.autograd.Function):  # type: ignore[misc]
    """A zero that depends on its arguments, without keeping their values."""

    @staticmethod
    def forward(_: Any, *inputs: Tensor) -> Tensor:
        return torch.tensor(-0.0, device="cpu")

    @staticmethod
    def backward(_: Any, *gradients: Tensor) -> None:
        raise UnimplementedError(
            "torch.compile does not support double backward.", hint=_RUN_EAGERLY
        )


def with_eager_gradients(compiled: Callable[..., Any], graph: Any) -> Callable[..., Any]:
    needs_zeros = _has_custom_backward(graph)

    def run(*arguments: Any) -> Any:
        tensors = [x for x in arguments if isinstance(x, torch.Tensor)]
        _refuse_forward_mode(tensors)
        inputs = [x for x in tensors if x.requires_grad]
        if not inputs or not torch.is_grad_enabled():
            return compiled(*arguments)
        # PyTorch does not link a gradient to all inputs that it depends on, so a second derivative
        # would lack terms. With this link, autograd reaches an error instead.
        link, start = _Link.apply(*inputs), torch.autograd._get_sequence_nr()

        def add_link(gradients: Sequence[Tensor | None], _: object) -> tuple[Any, ...] | None:
            # Gradients are enabled during a backward pass only with `create_graph=True`.
            if torch.is_grad_enabled():
                return tuple(None if x is None else x + link for x in gradients)
            return None

        results = compiled(*arguments)
        for node in _compiled_nodes((*results, *tensors), start):
            # Zeros for an unused result would move an optimizer's weights, or make a NaN.
            node.set_materialize_grads(needs_zeros)
            node.register_hook(add_link)
        return results

    return run


def _has_custom_backward(graph: Any) -> bool:
    """Such a function gets zeros for an unused result, and may return a gradient all the same."""
    graphs = (x.graph for x in graph.modules() if isinstance(x, torch.fx.GraphModule))
    return any(
        "autograd_function_apply" in str(node.target) or node.kwargs.get("use_reentrant")
        for each in graphs
        for node in each.nodes
    )


def _refuse_forward_mode(tensors: Iterable[Tensor]) -> None:
    forward = torch.autograd.forward_ad
    if forward._current_level >= 0 and any(
        forward.unpack_dual(x).tangent is not None for x in tensors
    ):
        raise UnimplementedError(
            "The xlaplug backend does not support forward-mode derivatives.", hint=_RUN_EAGERLY
        )


def _compiled_nodes(values: Iterable[object], start: int) -> Iterator[Any]:
    """Search the nodes made since `start`. A view or a changed input is a few steps from ours."""
    pending: list[Any] = [getattr(x, "grad_fn", None) for x in values]
    seen = {None}
    while pending:
        if (node := pending.pop()) in seen or node._sequence_nr() < start:
            continue
        seen.add(node)
        if node.name() == "CompiledFunctionBackward":
            yield node
        else:
            pending += (earlier for earlier, _ in node.next_functions)

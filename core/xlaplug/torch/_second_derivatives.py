"""Makes a second derivative through a compiled graph an error, rather than a missing term.

PyTorch raises an error if autograd reaches the gradient of a compiled graph. But it does not link
that gradient to the graph's inputs, so `autograd.grad` with those inputs would leave it out.
"""

from collections.abc import Callable
from typing import Any

from xlaplug.errors import UnimplementedError
from xlaplug.torch._tensors import Tensor, torch


class _Link(torch.autograd.Function):  # type: ignore[misc]
    """A zero that depends on its arguments, without keeping their values."""

    @staticmethod
    def forward(_: Any, *inputs: Tensor) -> Tensor:
        return torch.tensor(-0.0, device="cpu")

    @staticmethod
    def backward(_: Any, *gradients: Tensor) -> None:
        raise UnimplementedError(
            "torch.compile does not support double backward.", hint="Run this part eagerly."
        )


def refuse_second_derivatives(compiled: Callable[..., Any]) -> Callable[..., Any]:
    def run(*arguments: Any) -> Any:
        inputs = [x for x in arguments if isinstance(x, torch.Tensor) and x.requires_grad]
        if not inputs or not torch.is_grad_enabled():
            return compiled(*arguments)
        link, earlier = _Link.apply(*inputs), {None, *(x.grad_fn for x in inputs)}

        def add_link(gradient: Tensor | None) -> Tensor | None:
            # Gradients are enabled during a backward pass only with `create_graph=True`.
            return gradient + link if gradient is not None and torch.is_grad_enabled() else None

        results = compiled(*arguments)
        for x in (*results, *arguments):
            if isinstance(x, torch.Tensor) and x.grad_fn not in earlier:
                x.register_hook(add_link)
        return results

    return run

"""Warns when `torch.compile` compiles the same code for one shape after another.

PyTorch warns of its own recompiles. But once it has made the sizes symbolic it traces no more,
and it cannot see that XLA still compiles for each size.
"""

import warnings
from collections.abc import Hashable
from threading import Lock
from types import CodeType
from weakref import WeakKeyDictionary

# This leaves room for a prompt, a single token and a short last batch.
_MAX_SHAPES = 4


class ShapeCounter:
    """A model may be split into many graphs, so there is only one warning for all of them."""

    def __init__(self) -> None:
        self._seen: WeakKeyDictionary[CodeType, dict[Hashable, set[Hashable]]] = WeakKeyDictionary()
        self._warned = Lock()

    def add(self, code: CodeType, weights: Hashable, inputs: Hashable) -> None:
        """Layers of different sizes share their code, so they are counted by their `weights`."""
        if self._warned.locked():
            return
        seen = self._seen.setdefault(code, {}).setdefault(weights, set())
        seen.add(inputs)
        if len(seen) > _MAX_SHAPES and self._warned.acquire(blocking=False):
            warnings.warn(
                f"torch.compile has compiled the same code for {len(seen)} different shapes or "
                "integer arguments, and the xlaplug backend compiles again for each new one. Pad "
                "the inputs to a few fixed sizes. To generate text with transformers, use the "
                'static key-value cache: model.generate(..., cache_implementation="static").',
                RuntimeWarning,
                stacklevel=1,
            )


shape_counter = ShapeCounter()

"""Lets PyTorch programs use meshes and the coordinator. Importing this module imports torch.

`torch.compile(model, backend="xlaplug")` needs no import. Its `options` are:

- `client` or `mesh`: where a graph without marked tensors runs. The default is one device, of a
  marked tensor's client if there is one, and otherwise of the default plugin.
- `flags` and `cache`: as for `Client.compile`.
"""

from xlaplug.torch._marks import mark_sharding
from xlaplug.torch._store import CoordinatorStore

__all__ = ["CoordinatorStore", "mark_sharding"]

"""xlaplug for PyTorch programs. Importing this imports torch."""

from xlaplug.torch.residence import mark_sharding
from xlaplug.torch.store import CoordinatorStore

__all__ = ["CoordinatorStore", "mark_sharding"]

"""Lets PyTorch programs use meshes and the coordinator. Importing this module imports torch."""

from xlaplug.torch.store import CoordinatorStore
from xlaplug.torch.weight_cache import mark_sharding

__all__ = ["CoordinatorStore", "mark_sharding"]

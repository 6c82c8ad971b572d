"""Lets PyTorch programs use meshes and the coordinator. Importing this module imports torch."""

from xlaplug.torch._store import CoordinatorStore
from xlaplug.torch._weight_cache import mark_sharding

__all__ = ["CoordinatorStore", "mark_sharding"]

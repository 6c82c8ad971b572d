"""Lets PyTorch programs use meshes and the coordinator. Importing this module imports torch."""

from xlaplug.torch._marks import mark_sharding
from xlaplug.torch._store import CoordinatorStore

__all__ = ["CoordinatorStore", "mark_sharding"]

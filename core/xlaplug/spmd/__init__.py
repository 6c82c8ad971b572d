"""Runs programs on a mesh of devices. xlaplug places the data, and XLA partitions the work."""

from xlaplug.spmd._array import ShardedArray
from xlaplug.spmd._collectives import all_gather, all_reduce, all_to_all, permute, reduce_scatter
from xlaplug.spmd._executable import ShardedExecutable
from xlaplug.spmd._mesh import Mesh
from xlaplug.spmd._random import Generator

__all__ = [
    "Generator",
    "Mesh",
    "ShardedArray",
    "ShardedExecutable",
    "all_gather",
    "all_reduce",
    "all_to_all",
    "permute",
    "reduce_scatter",
]

"""Keeps weights on the devices between calls, and never lets a program read an outdated one.

PyTorch's version counter misses many writes, such as those of fused optimizers, `.data` and NumPy.
So a device either reads the weight's own memory, or has a copy that is compared at each call,
unless the kernel knows that the weight was not written.
"""

import ctypes
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import import_module
from threading import Thread
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from xlaplug._runtime import Client
from xlaplug._runtime.host_arrays import ALIGNMENT, empty
from xlaplug.errors import SharingError
from xlaplug.spmd import Mesh, ShardedArray
from xlaplug.spmd._placement import host_shards
from xlaplug.spmd._split import Names, along
from xlaplug.torch._mapped_files import MappedFile, mapped_file
from xlaplug.torch._tensors import Tensor, as_numpy, torch

# One core cannot use all of the memory's bandwidth, so each thread compares at least this much.
_BYTES_PER_THREAD = 16 << 20
_memcmp = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(
    ("memcmp", ctypes.CDLL(None))
)


class _Shared(NamedTuple):
    array: ShardedArray
    # This points at the weight's memory without owning it, so that the weight can be freed.
    memory: Any


class _Copied(NamedTuple):
    array: ShardedArray
    snapshot: NDArray[np.uint8]
    source: MappedFile | None


# For each storage, this holds an entry for each view and placement. They are freed with it.
_cache = import_module("torch.utils.weak").WeakIdKeyDictionary()
_can_share: WeakKeyDictionary[Client, bool] = WeakKeyDictionary()


@contextmanager
def on_devices(
    weights: Mapping[int, tuple[Tensor, Names]], mesh: Mesh
) -> Iterator[dict[int, ShardedArray]]:
    """Provide the weights' current values. The block must wait for the programs that it starts."""
    storages = {i: weight.untyped_storage() for i, (weight, _) in weights.items()}
    tables = {i: _cache.setdefault(storage, {}) for i, storage in storages.items()}
    keys = {i: (mesh, names, *_view_of(weight)) for i, (weight, names) in weights.items()}
    entries = {i: tables[i].get(keys[i]) for i in weights}
    for i in _outdated(weights, entries):
        # The old copy is freed first, so that the device need not hold both.
        entries[i] = tables[i][keys[i]] = None
        entries[i] = tables[i][keys[i]] = _place(*weights[i], mesh)
    try:
        yield {i: entry.array for i, entry in entries.items()}
    except BaseException:
        # After Ctrl-C the program still runs. The plugin holds `memory` until it has ended.
        for i, entry in entries.items():
            if isinstance(entry, _Shared):
                tables[i].pop(keys[i], None)
                entry.memory.owner = storages[i]
        raise


def _view_of(weight: Tensor) -> tuple[object, ...]:
    layout = (weight.storage_offset(), weight.shape, weight.stride())
    return (*layout, weight.dtype, weight.is_conj(), weight.is_neg())


def _outdated(
    weights: Mapping[int, tuple[Tensor, Names]], entries: Mapping[int, _Shared | _Copied | None]
) -> set[int]:
    outdated, pairs = set(), {}
    for i, entry in entries.items():
        weight, _ = weights[i]
        if isinstance(entry, _Copied):
            source = entry.source
            if not (source and source.address == weight.data_ptr() and source.is_unwritten()):
                pairs[i] = _bytes_of(as_numpy(weight)), entry.snapshot
        elif entry is None or ctypes.addressof(entry.memory) != weight.data_ptr():
            outdated.add(i)
    return outdated | _unequal(pairs)


def _unequal(pairs: Mapping[int, tuple[NDArray[np.uint8], NDArray[np.uint8]]]) -> set[int]:
    """Compare bytes rather than numbers, as NaN must equal itself, and -0.0 must differ from 0."""
    spans = [(i, a.ctypes.data, b.ctypes.data, a.size) for i, (a, b) in pairs.items()]
    total = sum(size for *_, size in spans)
    parts = max(1, min(torch.get_num_threads(), total // _BYTES_PER_THREAD))
    unequal = set()

    def compare(part: int) -> None:
        for i, first, second, size in spans:
            start, end = size * part // parts, size * (part + 1) // parts
            if _memcmp(first + start, second + start, end - start):
                unequal.add(i)

    # The argument keeps the arrays alive if Ctrl-C ends the wait.
    threads = [Thread(target=lambda n, _: compare(n), args=(n, pairs)) for n in range(1, parts)]
    for thread in threads:
        thread.start()
    compare(0)
    for thread in threads:
        thread.join()
    return unequal


def _bytes_of(values: NDArray[Any]) -> NDArray[np.uint8]:
    return values.ravel("K").view(np.uint8)


def _place(weight: Tensor, names: Names, mesh: Mesh) -> _Shared | _Copied:
    values = as_numpy(weight)
    is_own_memory = values.flags.c_contiguous and values.ctypes.data == weight.data_ptr()
    if is_own_memory and values.size:
        memory = (ctypes.c_byte * values.nbytes).from_address(weight.data_ptr())
        with suppress(SharingError):
            borrowed = np.frombuffer(memoryview(memory), values.dtype).reshape(values.shape)
            return _Shared(_share(borrowed, names, mesh), memory)
    # Memory that PyTorch allocated itself can be resized, and belongs to no file.
    may_be_mapped = is_own_memory and not weight.untyped_storage().resizable()
    source = mapped_file(values) if may_be_mapped else None
    snapshot = empty(values.nbytes, np.uint8)
    snapshot[:] = _bytes_of(values)
    if values.flags.c_contiguous:
        # A device that reads the snapshot in place needs no further copy.
        values = snapshot.view(values.dtype).reshape(values.shape)
        with suppress(SharingError):
            return _Copied(_share(values, names, mesh), snapshot, source)
    return _Copied(mesh.put(values, names), snapshot, source)


def _share(values: NDArray[Any], names: Names, mesh: Mesh) -> ShardedArray:
    """Raise SharingError early if possible, as a plugin that cannot share uploads the array."""
    client, split = mesh.client, along(values.shape, names or ((),) * values.ndim, mesh._axes)
    shards = host_shards(mesh, values, split)
    in_place = all(x.flags.c_contiguous and not x.ctypes.data % ALIGNMENT for x in shards)
    if client not in _can_share:
        _can_share[client] = False
        with suppress(SharingError):
            client.put(empty(ALIGNMENT), copy=False)
            _can_share[client] = True
    if not in_place or not _can_share[client]:
        raise SharingError("The devices cannot read this weight in place.")
    pairs = zip(shards, mesh.devices, strict=True)
    buffers = tuple(client.put(shard, device, copy=False) for shard, device in pairs)
    return ShardedArray(mesh, split, values.dtype, buffers)

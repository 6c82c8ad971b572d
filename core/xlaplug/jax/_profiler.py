"""Gives a plugin's profiler extension to `jax.profiler`, once, and in a form that JAX accepts."""

import ctypes
import warnings
from contextlib import suppress
from importlib import import_module

from xlaplug._base.log import logger
from xlaplug.jax import _internals
from xlaplug.jax._table import address_in, capsule_of

_WORD = ctypes.sizeof(ctypes.c_size_t)
_PROFILER_TYPE = 1
# The first version of the profiler's table has its size, a private pointer and eight functions.
_FIRST_WORDS, _START, _COLLECT = 10, 7, 9
_Function = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)

# A profiler is known by its start function, which is the same with and without the layer.
_registered: set[int] = set()
# JAX keeps pointers to these until the process ends.
_kept: list[object] = []


def register(name: str, table: object) -> None:
    functions = _functions_in(table)
    if functions is None:
        return _register_functions(_warning_profiler(name))
    # JAX's own CUDA plugin may be the same library, and a second session of one profiler fails.
    known = _registered | {x[_START] for x in map(_functions_in, _internals.plugin_tables()) if x}
    if functions[_START] in known:
        return logger.debug("JAX already has the profiler of %s.", name)
    _registered.add(functions[_START])
    if import_module("jax").__version_info__ >= (0, 11):
        return _internals.register_profiler(table)
    # JAX 0.10 crashes on a table that is longer than the first version's.
    return _register_functions([_FIRST_WORDS * _WORD, *functions[1:]])


def _words(address: int, count: int) -> list[int]:
    return list((ctypes.c_size_t * count).from_address(address))


def _functions_in(table: object) -> list[int] | None:
    """Return the first words of the profiler's table, or None if the plugin has no whole one."""
    extension, seen = _words(address_in(table), 2)[1], set()
    while extension and extension not in seen:
        seen.add(extension)
        size, _, following = _words(extension, 3)
        if ctypes.c_int.from_address(extension + _WORD).value == _PROFILER_TYPE:
            address = _words(extension, 4)[3] if size >= 4 * _WORD else 0
            is_whole = address and _words(address, 1)[0] >= _FIRST_WORDS * _WORD
            functions = _words(address, _FIRST_WORDS) if is_whole else []
            return functions if functions and all(functions[2:]) else None
        extension = following
    return None


def _register_functions(words: list[int]) -> None:
    """JAX takes a plugin's whole table, and reads only its chain of extensions."""

    def store(*fields: int) -> int:
        _kept.append(array := (ctypes.c_size_t * len(fields))(*fields))
        return ctypes.addressof(array)

    extension = store(5 * _WORD, _PROFILER_TYPE, 0, store(*words), 0)
    _internals.register_profiler(capsule_of(store(2 * _WORD, extension)))


def _warning_profiler(name: str) -> list[int]:
    """Return a table that warns when profiling starts, since JAX would say nothing."""

    def warn(_: int) -> None:
        # An exception cannot pass through JAX's native code.
        with suppress(Warning):
            warnings.warn(
                f"The plugin {name} has no profiler extension, so jax.profiler gets no events from "
                "its devices. `xlaplug trace` shows the device time of each program.",
                RuntimeWarning,
                stacklevel=1,
            )

    def collect_nothing(arguments: int) -> None:
        (ctypes.c_size_t * 4).from_address(arguments)[2:] = [0, 0]

    special = {_START: warn, _COLLECT: collect_nothing}
    functions = [_Function(special.get(x, lambda _: None)) for x in range(2, _FIRST_WORDS)]
    _kept.append(functions)
    return [
        _FIRST_WORDS * _WORD,
        0,
        *(ctypes.cast(x, ctypes.c_void_p).value or 0 for x in functions),
    ]

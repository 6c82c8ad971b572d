"""Finds, for any file of a dump, the file of the same dump that is best to compile."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from xlaplug._base.upstream import Upstream
from xlaplug.errors import Error

# A timestamp or a computation's name may come before the number, and a long name is left out.
_XLA_MODULE = re.compile(r"(?:^|\.)(module_\d{4,})(?:\.|$)")
_JAX_TRACE = re.compile(r"jax_\d+_(.+?)\.(?:jaxpr\.\w+|eqn_count_pprof)")
_TRITON_LOG = re.compile(r".+\.(?:canonicalize-cse|xtile-to-triton|triton-to-llvm)\.txt")
_JAX_CACHE_ENTRY = re.compile(r".+-[0-9a-f]{64}-(?:cache|atime)")
# The framework's own program comes first, because any plugin reads it. Protos keep all constants.
_XLA_SOURCES = (
    "{}.*/module.mlir",
    "*{}.*before_optimizations.hlo.pb*",
    "*{}.*before_optimizations.txt",
)
_IN_EVERY_FILE = (
    Upstream.BAD_COMPILE_OPTION,
    Upstream.NO_HANDLER_OF_JAXLIB,
    Upstream.NO_MEMORY_PLACEMENT,
)
# These are omitted constants, and a shard_map in the form that only the newest plugins read.
_UNUSABLE = re.compile(
    rb'(?m)constant\(\{\.\.\.\}\)|__elided__|^(?>.*?ToLocalShape").*, sharding=\{++mesh\['
)


def is_dumped(path: Path) -> bool:
    """Whether the name is one that XLA or JAX gives a file in a dump or a cache."""
    return bool(
        _XLA_MODULE.search(path.name)
        or _XLA_MODULE.search(path.parent.name)
        or _JAX_TRACE.fullmatch(path.name)
        or _TRITON_LOG.fullmatch(path.name)
        or _JAX_CACHE_ENTRY.fullmatch(path.name)
    )


@contextmanager
def naming_source(name: str | os.PathLike[str] | None) -> Iterator[None]:
    """Add the better file to the hint of an error about this one, if its dump has such a file."""
    try:
        yield
    except Error as error:
        is_futile = any(cause.search(error._upstream) for cause in _IN_EVERY_FILE)
        if name is None or is_futile or getattr(error, "_names_source", False):
            raise
        if (source := _better_file(Path(os.path.expanduser(name)))) is None:
            raise
        if Upstream.NEWER_HLO.search(error._upstream) and source.suffix != ".mlir":
            raise
        hint = f"The same dump has the whole program from before optimization: use {source}"
        what = f"{name} is a stage of XLA's own work on a program. " if error._upstream else ""
        named = error._with_context(what, hint=hint)
        vars(named)["_names_source"] = True
        raise named from None


def _better_file(path: Path) -> Path | None:
    with suppress(OSError):
        for candidate in _sources(path):
            if candidate.samefile(path):
                break
            if candidate.is_file() and not _UNUSABLE.search(candidate.read_bytes()):
                return candidate
    return None


def _sources(path: Path) -> list[Path]:
    if traced := _JAX_TRACE.fullmatch(path.name):
        import glob

        # JAX numbers its traces and its compiles apart, so only a single match is sure.
        found = list(path.parent.glob(f"jax_ir*_jit_{glob.escape(traced[1])}_compile.mlir"))
        return found if len(found) == 1 else []
    place = path if _XLA_MODULE.search(path.name) else path.absolute().parent
    if not (module := _XLA_MODULE.search(place.name)):
        return []
    folder = place.parent.parent if place.parent.name == "shardy" else place.parent
    found = [x for pattern in _XLA_SOURCES for x in sorted(folder.glob(pattern.format(module[1])))]
    # Each process counts from 0, so a folder that was used twice has several modules of a number.
    name = place.name[module.end() :].partition(".")[0]
    return [x for x in found if f"{module[1]}.{name}." in f"{x.parent.name}./{x.name}"]

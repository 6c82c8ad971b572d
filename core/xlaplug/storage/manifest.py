"""What is saved beside a plugin's bytes: who may load them, and how the program is called."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

from xlaplug.errors import FailedPreconditionError
from xlaplug.programs.array_type import BY_XLA_NUMBER, ArrayType
from xlaplug.programs.compile_options import Flags, Spread, read_flags
from xlaplug.programs.signature import Signature
from xlaplug.storage.builds import Build
from xlaplug.storage.container import damaged

_T = TypeVar("_T")


class CompilerIdentity(NamedTuple):
    """A plugin as far as it decides what its compiler's output can run on."""

    name: str
    api_version: str
    build: Build
    features: frozenset[str]

    def as_header(self) -> dict[str, Any]:
        return {
            "plugin": self.name,
            "api_version": self.api_version,
            "library_sha256": self.build.digest(),
            "library_stamp": self.build.stamp,
            "features": sorted(self.features),
        }

    def check_can_load(self, header: Mapping[str, Any]) -> None:
        """Plugins crash on one another's bytes, and processors on instructions that they lack."""
        digest = str(header.get("library_sha256"))
        if header.get("library_stamp") != self.build.stamp and digest != self.build.digest():
            plugin, version = (str(header.get(name))[:100] for name in ("plugin", "api_version"))
            raise FailedPreconditionError(
                f"The executable was compiled by the plugin {plugin} (PJRT API {version}, build "
                f"{digest[:12]}), and this is {self.name} (PJRT API {self.api_version}, build "
                f"{self.build.digest()[:12]}).",
                hint="Load it with that very library, or compile the program again.",
            )
        features = {_typed(name, str) for name in _typed(header.get("features", []), list)}
        if missing := sorted(features - self.features):
            raise FailedPreconditionError(
                f"The executable may use {', '.join(missing)[:1000]}, which this machine lacks.",
                hint="Compile the program again here.",
            )


class Manifest(NamedTuple):
    spread: Spread
    flags: Flags
    signature: Signature | None

    def as_header(self) -> dict[str, Any]:
        signature = self.signature and self.signature._asdict()
        return {**self.spread._asdict(), "flags": dict(self.flags), "signature": signature}


def read_manifest(header: Mapping[str, Any]) -> Manifest:
    try:
        replicas, partitions = (_number(header[x], 1, 2**31) for x in ("replicas", "partitions"))
        spread = Spread(replicas, partitions, _typed(header["shardy"], bool))
        signature = None if header["signature"] is None else _signature(header["signature"])
        return Manifest(spread, read_flags(header["flags"]), signature)
    except (KeyError, TypeError, ValueError):
        raise damaged() from None


def _signature(stated: Mapping[str, Any]) -> Signature:
    parameters, results = (
        tuple(map(_array_type, _typed(stated[name], list))) for name in ("parameters", "results")
    )
    donated = (_number(x, 0, len(parameters)) for x in _typed(stated["donated"], list))
    return Signature(parameters, results, tuple(donated))


def _array_type(stated: object) -> ArrayType | None:
    if stated is None:
        return None
    name, shape = _typed(stated, list)
    if name not in BY_XLA_NUMBER.values():
        raise damaged()
    return ArrayType(name, tuple(_number(size, 0, 2**63) for size in _typed(shape, list)))


def _number(stated: object, least: int, limit: int) -> int:
    if not least <= (number := _typed(stated, int)) < limit:
        raise damaged()
    return number


def _typed(stated: object, kind: type[_T]) -> _T:
    if type(stated) is not kind:
        raise damaged()
    return stated

"""The header of a saved executable: what can load it, and how the program is called."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

from xlaplug._base.numbers import check_int
from xlaplug._programs.array_type import BY_XLA_NUMBER, ArrayType
from xlaplug._programs.compile_options import Flags, Spread, read_flags
from xlaplug._programs.signature import Signature
from xlaplug._programs.storage.builds import Build
from xlaplug._programs.storage.container import damage_error
from xlaplug.errors import FailedPreconditionError

_T = TypeVar("_T")


class CompilerIdentity(NamedTuple):
    """The facts about a plugin that decide where its compiled code can run."""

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
        """A plugin crashes on another build's code, and a processor on instructions it lacks."""
        digest = str(header.get("library_sha256"))
        if header.get("library_stamp") != self.build.stamp and digest != self.build.digest():
            plugin, version = (str(header.get(name))[:100] for name in ("plugin", "api_version"))
            raise FailedPreconditionError(
                f"The executable was compiled by the plugin {plugin} (PJRT API {version}, build "
                f"{digest[:12]}), and this is {self.name} (PJRT API {self.api_version}, build "
                f"{self.build.digest()[:12]}).",
                hint="Load it with the same library, or compile the program again.",
            )
        features = {_expect(name, str) for name in _expect(header.get("features", []), list)}
        if missing := sorted(features - self.features):
            raise FailedPreconditionError(
                f"The executable may use {', '.join(missing)[:1000]}, which this machine lacks.",
                hint="Compile the program again here.",
            )


class Manifest(NamedTuple):
    """What is needed to load and call a program, apart from its code."""

    spread: Spread
    flags: Flags
    signature: Signature | None
    # Whether the compiled code takes its parameters as one tuple. The plugin makes that tuple.
    tupled: bool = False
    # Release 0.1.0 compiled without the flags that JAX sets, and without checks of sizes.
    has_jax_flags: bool = True

    def as_header(self) -> dict[str, Any]:
        signature = self.signature and self.signature._asdict()
        header = {**self.spread._asdict(), "flags": dict(self.flags), "signature": signature}
        return header | {"tupled": self.tupled, "has_jax_flags": self.has_jax_flags}


def read_manifest(header: Mapping[str, Any]) -> Manifest:
    """Validate a header from a file, and raise `DataLossError` if it is malformed."""
    try:
        replicas, partitions = (check_int(x, header[x], 1) for x in ("replicas", "partitions"))
        spread = Spread(replicas, partitions, _expect(header["shardy"], bool))
        signature = None if header["signature"] is None else _read_signature(header["signature"])
        optional = (_expect(header.get(x, False), bool) for x in ("tupled", "has_jax_flags"))
        return Manifest(spread, read_flags(header["flags"]), signature, *optional)
    except (KeyError, TypeError, ValueError):
        raise damage_error() from None


def _read_signature(value: Mapping[str, Any]) -> Signature:
    parameters, results = (
        tuple(map(_read_array_type, _expect(value[name], list)))
        for name in ("parameters", "results")
    )
    donated = (check_int("donated", x, 0, len(parameters)) for x in _expect(value["donated"], list))
    return Signature(parameters, results, tuple(donated))


def _read_array_type(value: object) -> ArrayType | None:
    if value is None:
        return None
    name, shape = _expect(value, list)
    if name not in BY_XLA_NUMBER.values():
        raise damage_error()
    return ArrayType(name, tuple(check_int("shape", x, 0, 2**63) for x in _expect(shape, list)))


def _expect(value: object, kind: type[_T]) -> _T:
    if type(value) is not kind:
        raise damage_error()
    return value

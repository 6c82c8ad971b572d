"""What is saved beside a plugin's bytes: who may load them, and how the program is called."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from xlaplug.errors import FailedPreconditionError
from xlaplug.programs.array_type import ArrayType
from xlaplug.programs.compile_options import Flags, Spread, read_flags
from xlaplug.programs.signature import Signature
from xlaplug.storage.builds import Build
from xlaplug.storage.container import damaged


class Maker(NamedTuple):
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
            raise FailedPreconditionError(
                f"The executable was compiled by the plugin {header.get('plugin')} (PJRT API "
                f"{header.get('api_version')}, build {digest[:12]}), and this is {self.name} (PJRT "
                f"API {self.api_version}, build {self.build.digest()[:12]}). Load it with that "
                "very library, or compile the program again."
            )
        if missing := sorted(set(header.get("features", ())) - self.features):
            raise FailedPreconditionError(
                f"The executable may use {', '.join(missing)}, which this machine lacks. Compile "
                "the program again here."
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
        spread = Spread(int(header["replicas"]), int(header["partitions"]), bool(header["shardy"]))
        stated = header["signature"]
        signature = stated and Signature(
            _types(stated["parameters"]), _types(stated["results"]), tuple(stated["donated"])
        )
        return Manifest(spread, read_flags(header["flags"]), signature)
    except (KeyError, TypeError, ValueError):
        raise damaged() from None


def _types(stated: Sequence[Any]) -> tuple[ArrayType | None, ...]:
    return tuple(pair and ArrayType(str(pair[0]), tuple(map(int, pair[1]))) for pair in stated)

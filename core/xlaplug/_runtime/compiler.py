"""Drives a plugin's compiler, for a client's devices or for a topology."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TypeVar

from xlaplug import _native
from xlaplug._discovery.choice import Choice
from xlaplug._discovery.hooks import call_dict_hook, call_hook
from xlaplug._options.resolution import Setting
from xlaplug._programs import compile_options, signature
from xlaplug._programs.compile_options import Flags, Spread, read_flags
from xlaplug._programs.request import Prepared
from xlaplug._programs.storage.manifest import CompilerIdentity
from xlaplug._programs.versions import compile_compatibly
from xlaplug._runtime.flag_trial import check_flags
from xlaplug._runtime.library_state import state_of
from xlaplug.errors import Error, FailedPreconditionError

_T = TypeVar("_T")


class Compiler:
    def __init__(
        self, choice: Choice, library: _native.Library, settings: Mapping[str, Setting]
    ) -> None:
        self.choice = choice
        self.library = library
        self.settings = settings
        self.state = state_of(choice.library)

    @cached_property
    def identity(self) -> CompilerIdentity:
        plugins = self.choice.hook_sources
        features = frozenset(str(x) for each in plugins for x in call_hook(each.machine_features))
        version = "{}.{}".format(*self.library.api_version)
        return CompilerIdentity(self.choice.name, version, self.state.build, features)

    def flags(self, given: Flags) -> Flags:
        """Return the plugin's flags, overridden by `given`. Call this for each compile or load."""
        # They are checked again, because some plugins read their flags only when they compile.
        check_flags(self.choice, self.settings)
        own = {
            name: value
            for plugin in self.choice.hook_sources
            for name, value in call_dict_hook(plugin.compile_flags, self.choice.library).items()
        }
        return {**read_flags(own), **given}

    def options(self, spread: Spread, device_ids: Sequence[int], flags: Flags) -> bytes:
        return compile_options.serialize(spread, device_ids, self.flags(flags))

    def compile(
        self, program: Prepared, options: bytes, native_compile: Callable[[str, bytes, bytes], _T]
    ) -> _T:
        # Only StableHLO has versions, so HLO is never converted.
        attributes = self.library.attributes() if program.format == "mlir" else {}
        made = compile_compatibly(
            program.code, attributes, lambda code: native_compile(program.format, code, options)
        )
        self.state.has_read_flags = True
        if program.warning:
            warnings.warn(program.warning, stacklevel=1)
        return made


def signature_of(compiled: _native.Compiled, program: Prepared) -> signature.Signature | None:
    """Read the signature from the plugin's optimized program, or else from the source."""
    optimized = found = None
    with suppress(Error):
        optimized = compiled.optimized_program()
    if optimized and (found := signature.from_hlo(*optimized)):
        return found
    if program.format == "hlo":
        found = signature.from_hlo(program.format, program.code)
    else:
        with suppress(FailedPreconditionError):
            found = signature.from_stablehlo(program.code)
    if found and program.spread.partitions > 1:
        # The source has the shapes of the whole arrays, but each device takes only a part.
        return signature.Signature((None,) * len(found.parameters), donated=found.donated)
    return found

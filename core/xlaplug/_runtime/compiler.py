"""Drives a plugin's compiler, for a client's devices or for a topology."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import TypeVar

from xlaplug import _native
from xlaplug._base.escaping import printable
from xlaplug._base.log import logger
from xlaplug._discovery.base import DevicePlugin
from xlaplug._discovery.choice import Choice
from xlaplug._discovery.hooks import call_dict_hook, call_hook
from xlaplug._options.resolution import Setting
from xlaplug._programs import compile_options, nan_across_devices, signature
from xlaplug._programs.compile_options import Flags, read_flags
from xlaplug._programs.diagnostics import explain
from xlaplug._programs.dynamic_sizes import with_size_checks
from xlaplug._programs.request import Prepared, Request, prepare
from xlaplug._programs.storage.manifest import CompilerIdentity, Manifest
from xlaplug._programs.versions import compile_compatibly
from xlaplug._runtime.flag_trial import check_combination, check_flags
from xlaplug._runtime.library_state import state_of
from xlaplug.errors import Error, FailedPreconditionError

_T = TypeVar("_T")
_Made = TypeVar("_Made", _native.LoadedExecutable, _native.Compiled)
# Without debug options, XLA converts Shardy's annotations to the older form of sharding. It then
# turns this flag off by itself, and logs a warning.
_SHARDING_V3 = "xla_enable_hlo_sharding_v3"


class Compiler:
    def __init__(
        self,
        choice: Choice,
        library: _native.Library,
        settings: Mapping[str, Setting],
        client: _native.Client | None = None,
    ) -> None:
        self.choice = choice
        self.library = library
        self.settings = settings
        self._client = client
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
        flags = {**read_flags(own), **given}
        check_combination(self.choice, flags)
        return flags

    @cached_property
    def memory_limit(self) -> int:
        """The bytes that the client may allocate on a device, or 0 if that is unknown."""
        with suppress(Error):
            stats = self._client and self._client.devices()[0].memory_stats()
            return stats.get("bytes_limit", 0) if stats else 0
        return 0

    @cached_property
    def _max_flat_parameters(self) -> int | None:
        plugins: list[object] = [*reversed(self.choice.hook_sources)]
        with suppress(Error):
            # A renamed or wrapped library matches no class by its file name, but by its platform.
            platform = self._client.platform_name() if self._client else ""
            plugins += [candidate.outcome for candidate in self.choice.catalog.get(platform, ())]
        limits = (x.max_flat_parameters for x in plugins if isinstance(x, DevicePlugin))
        return next(filter(None, limits), None)

    @cached_property
    def _is_xla(self) -> bool:
        return "xla_version" in self.library.attributes()

    def prepare(self, request: Request) -> Prepared:
        program = prepare(request)
        # The checks need HLO, which another compiler may not read.
        return with_size_checks(program) if self._is_xla else program

    def plan(self, program: Prepared, flags: Flags) -> Manifest:
        """Decide how to compile. The signature is only known afterwards."""
        limit = self._max_flat_parameters
        # XLA puts only StableHLO's parameters in a tuple. HLO must declare one itself.
        if limit and program.format == "mlir" and len(program.code) > limit:
            declared = _declared_signature(program)
            if declared and len(declared.parameters) > limit:
                return Manifest(program.spread, flags, None, tupled=True)
        return Manifest(program.spread, flags, None)

    def compile(
        self,
        program: Prepared,
        manifest: Manifest,
        device_ids: Sequence[int],
        native_compile: Callable[[str, bytes, bytes], _Made],
    ) -> _Made:
        manifest = manifest._replace(flags=self.flags(manifest.flags))
        for name in filter(manifest.flags.get, compile_options.CORRECTING_FLAGS):
            warnings.warn(f"{name} stays off, because it gives wrong results.", stacklevel=1)

        def compile_code(code: bytes) -> _Made:
            call = partial(native_compile, program.format, code)
            return self._send(manifest, device_ids, call, is_hlo=program.format == "hlo")

        # Only StableHLO has versions, so HLO is never converted.
        attributes = self.library.attributes() if program.format == "mlir" else {}
        made = compile_compatibly(program.code, attributes, compile_code)
        if program.warning:
            warnings.warn(printable(program.warning), stacklevel=1)
        if self.loses_nan(program, manifest.flags, made):
            logger.debug("A collective would ignore a NaN, so the program is compiled again.")
            with suppress(Error):
                rewritten = nan_across_devices.rewritten(program)
                made = compile_compatibly(rewritten.code, attributes, compile_code)
            if self.loses_nan(program, manifest.flags, made):
                warnings.warn(
                    "A minimum or maximum over several devices in this program may ignore a NaN. "
                    "Reduce one array at a time, with a plain minimum or maximum.",
                    stacklevel=1,
                )
        return made

    def loses_nan(self, program: Prepared, flags: Flags, made: _Made) -> bool:
        """Whether the compiled program has a collective that ignores a NaN against the flags."""
        if nan_across_devices.may_be_lost(program, flags):
            with suppress(Error):
                compiled = made if isinstance(made, _native.Compiled) else made.compiled()
                optimized = compiled.optimized_program()
                return bool(optimized and nan_across_devices.is_lost(*optimized))
        return False

    def load(
        self, manifest: Manifest, device_ids: Sequence[int], deserialize: Callable[[bytes], _T]
    ) -> _T:
        manifest = manifest._replace(flags=self.flags(manifest.flags))
        try:
            return self._send(manifest, device_ids, deserialize)
        except Error as error:
            raise explain(error) from None

    @cached_property
    def _default_flags(self) -> Flags:
        # Another compiler may refuse any of XLA's flags.
        if not self._is_xla:
            return {}
        return {
            **compile_options.JAX_FLAGS,
            **compile_options.CORRECTING_FLAGS,
            _SHARDING_V3: False,
        }

    def _send(
        self,
        manifest: Manifest,
        ids: Sequence[int],
        call: Callable[[bytes], _T],
        *,
        is_hlo: bool = False,
    ) -> _T:
        """Call the plugin with the serialized compile options."""

        def send(defaults: Flags) -> _T:
            flags = {**defaults, **manifest.flags}
            # HLO may already have the newer form, which XLA reads only with the flag on.
            is_wanted = manifest.spread.shardy and manifest.spread.partitions > 1 and not is_hlo
            # A recording may also bring this flag, from a plugin that is newer than this one.
            if flags.get(_SHARDING_V3) is False and not (is_wanted and _SHARDING_V3 in defaults):
                del flags[_SHARDING_V3]
            flags |= {x: defaults[x] for x in compile_options.CORRECTING_FLAGS if x in defaults}
            options = compile_options.serialize(
                manifest.spread, ids, flags, tupled=manifest.tupled, memory_limit=self.memory_limit
            )
            with self.state.reading_flags():
                return call(options)

        defaults = self._default_flags
        while True:
            try:
                made = send(defaults)
                break
            except Error as error:
                # A compiler that lacks a flag also lacks the behaviour that the flag turns off.
                accepted = {x: v for x, v in defaults.items() if x not in (error._upstream or "")}
                if accepted == defaults:
                    raise
                defaults = accepted
        self._default_flags = defaults
        self.state.has_read_flags = True
        return made


def with_signature(manifest: Manifest, compiled: _native.Compiled, program: Prepared) -> Manifest:
    """Read the signature from the plugin's optimized program, or else from the source."""
    optimized = None
    with suppress(Error):
        optimized = compiled.optimized_program()
    found = optimized and signature.from_hlo(*optimized, tupled=manifest.tupled)
    if found and not manifest.tupled:
        return manifest._replace(signature=found)
    declared = _declared_signature(program)
    if declared and found:
        declared = found._replace(donated=declared.donated)
    elif declared and program.spread.partitions > 1:
        # The source has the shapes of the whole arrays, but each device takes only a part.
        declared = signature.Signature((None,) * len(declared.parameters), donated=declared.donated)
    return manifest._replace(signature=declared)


def _declared_signature(program: Prepared) -> signature.Signature | None:
    if program.format == "hlo":
        return signature.from_hlo(program.format, program.code)
    with suppress(FailedPreconditionError):
        return signature.from_stablehlo(program.code)
    return None

"""Loads a program on a client's devices, from its source, the cache or saved bytes."""

import os
import re
import warnings
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import xlaplug
from xlaplug import _native
from xlaplug._base.log import logger
from xlaplug._native import Device
from xlaplug._options.resolution import values_of
from xlaplug._programs.compile_options import (
    CORRECTING_FLAGS,
    JAX_FLAGS,
    Flags,
    Spread,
    assigned_ids,
)
from xlaplug._programs.dumps.siblings import naming_source
from xlaplug._programs.request import Prepared, Request
from xlaplug._programs.storage.cache import CompileCache
from xlaplug._programs.storage.manifest import Manifest, read_manifest
from xlaplug._runtime.compiler import Compiler, with_signature
from xlaplug._runtime.device_set import DeviceSet
from xlaplug._runtime.executable import Loaded
from xlaplug._runtime.flag_trial import flags_in_force
from xlaplug.errors import Error, FailedPreconditionError, InvalidArgumentError, UnimplementedError

# Increase this when the same request would compile differently, so that older entries are not used.
_CACHE_REVISION = 4


class ProgramLoader:
    """In each method, `requested` has the devices that the caller named, and may be empty."""

    def __init__(
        self,
        compiler: Compiler,
        client: _native.Client,
        device_set: DeviceSet,
        check_ranks: Callable[[], None],
    ) -> None:
        self._compiler = compiler
        self._client = client
        self._device_set = device_set
        self._check_ranks = check_ranks
        self._launch_ids: dict[int, _native.LaunchIds] = {}

    def compile(
        self, request: Request, cache: CompileCache | None, requested: tuple[Device, ...]
    ) -> Loaded:
        with naming_source(request.path):
            return self._compile_or_reuse(request, cache, requested)

    def _compile_or_reuse(
        self, request: Request, cache: CompileCache | None, requested: tuple[Device, ...]
    ) -> Loaded:
        # A recording needs the program's code, which the plugin sees only when it compiles.
        if cache is None or _is_recorded():
            return self._compile(self._compiler.prepare(request), request.flags, requested)
        try:
            key = self._cache_key(request, cache, requested)
        except (FailedPreconditionError, UnimplementedError) as failure:
            cache._warn(str(failure))
            return self.compile(request, None, requested)
        if entry := cache._get(key):
            with suppress(Error):
                loaded = self.load(read_manifest(entry[0]), entry[1], requested)
                logger.debug("The compile cache %s has the program %s.", cache.folder, key)
                return loaded._replace(from_cache=True)
        logger.debug("The compile cache %s does not have the program %s.", cache.folder, key)
        program = self._compiler.prepare(request)
        loaded = self._compile(program, request.flags, requested)
        if program.warning or self._compiler.loses_nan(program, request.flags, loaded.native):
            # An entry would hide the warning, and would outlast an upgrade of jaxlib.
            return loaded
        try:
            cache._put(key, loaded.manifest.as_header(), loaded.native.compiled().serialize())
        except Error as failure:
            cache._warn(str(failure))
        return loaded

    def load(self, manifest: Manifest, payload: bytes, requested: tuple[Device, ...]) -> Loaded:
        devices = self._assign(manifest.spread, requested)
        deserialize = partial(_native.deserialize, self._local_devices(devices), payload)
        native = self._compiler.load(manifest, _ids(devices), deserialize)
        if requested and native.devices() != self._local_devices(requested):
            raise UnimplementedError(
                f"This plugin loads the executable only on {native.devices()}, which it was "
                "compiled for.",
                hint="Use those devices, or compile the program again.",
            )
        if faults := self._faults_of_earlier_release(manifest, payload):
            warnings.warn(
                f"An earlier xlaplug compiled this executable, so {', and '.join(faults)}. Compile "
                "the program again, and save the result.",
                stacklevel=1,
            )
        return self._finish(native, manifest, devices)._replace(payload=payload)

    def _faults_of_earlier_release(self, manifest: Manifest, payload: bytes) -> list[str]:
        """XLA saves the program beside the code, with each operation's name as text."""
        faults: list[str] = []
        if manifest.has_jax_flags:
            return faults
        is_fast = self._client.platform_name() == "cpu" and JAX_FLAGS.keys() - manifest.flags.keys()
        if is_fast and re.search(rb"maximum|minimum|clamp", payload):
            faults.append("a minimum or maximum in it may ignore a NaN")
        if b"SliceToDynamic" in payload:
            faults.append("a dynamic size outside its bound may crash it")
        return faults

    def _compile(self, program: Prepared, flags: Flags, requested: tuple[Device, ...]) -> Loaded:
        devices = self._assign(program.spread, requested)
        native_compile = partial(_native.compile, self._local_devices(devices))
        manifest = self._compiler.plan(program, flags)
        native = self._compiler.compile(program, manifest, _ids(devices), native_compile)
        return self._finish(native, with_signature(manifest, native.compiled(), program), devices)

    def _assign(self, spread: Spread, requested: tuple[Device, ...]) -> tuple[Device, ...]:
        """Choose a device for each partition of each replica, and prefer this process's devices."""
        devices = requested or self._device_set.devices[: spread.size]
        if not requested and len(devices) < spread.size:
            devices = self._device_set.all_devices[: spread.size]
        if len(devices) != spread.size:
            raise _device_count_error(spread, len(requested), len(self._device_set.all_devices))
        local = self._local_devices(devices)
        if not local:
            raise FailedPreconditionError(
                f"The program would run on {list(devices)}, but none of them is in this process.",
                hint="Compile it only in the processes that have those devices, or include one of "
                "client.devices in devices.",
            )
        if len(local) < len(devices):
            self._check_ranks()
        return devices

    def _local_devices(self, devices: tuple[Device, ...]) -> list[Device]:
        return [device for device in devices if device in self._device_set]

    def _finish(
        self, native: _native.LoadedExecutable, manifest: Manifest, devices: tuple[Device, ...]
    ) -> Loaded:
        if signature := manifest.signature:
            native.set_signature(signature.parameters, signature.results, bool(signature.donated))
        if len(self._local_devices(devices)) == len(devices):
            return Loaded(native, manifest)
        ids = _ids(devices)
        assigned = assigned_ids(native.device_assignment())
        if assigned and assigned != ids:
            raise UnimplementedError(
                f"This plugin put the program on the devices {assigned} instead of {ids}.",
                hint="Give those as devices, or compile the program again.",
            )
        # All ranks must number their launches alike. The key leaves out the code, which may differ
        # between a rank that compiles the program and a rank that loads it.
        key = zlib.crc32(ascii((ids, manifest.spread, manifest.signature)).encode())
        native.set_launch_ids(self._launch_ids.setdefault(key, _native.LaunchIds(key)))
        return Loaded(native, manifest, global_devices=devices, check_ranks=self._check_ranks)

    def _cache_key(
        self, request: Request, cache: CompileCache, requested: tuple[Device, ...]
    ) -> str:
        import hashlib

        compiler = self._compiler
        flags = compiler.flags(request.flags)
        inputs = (
            xlaplug.__version__,
            _CACHE_REVISION,
            compiler.identity.build.digest(cache),
            sorted(compiler.identity.features),
            # A library may only wrap a compiler that is upgraded separately.
            _platform_version(self._client),
            compiler.memory_limit,
            sorted(compiler.library.attributes().items()),
            sorted(values_of(compiler.settings).items()),
            [(device.id, device.kind) for device in self._device_set.devices],
            len(self._device_set.all_devices),
            _ids(requested),
            sorted(request.counts.items()),
            request.donate,
            sorted({**JAX_FLAGS, **flags, **CORRECTING_FLAGS}.items()),
            flags_in_force(compiler.choice),
            hashlib.sha256(request.code).hexdigest(),
        )
        return hashlib.sha256(ascii(inputs).encode()).hexdigest()


def _is_recorded() -> bool:
    from xlaplug._recording.folder import FOLDER_VARIABLE

    return FOLDER_VARIABLE in os.environ


def _ids(devices: tuple[Device, ...]) -> list[int]:
    return [device.id for device in devices]


def _platform_version(client: _native.Client) -> str:
    try:
        return client.platform_version()
    except UnimplementedError:
        return ""


def _device_count_error(spread: Spread, given: int, available: int) -> InvalidArgumentError:
    needs = f"The program has {spread}, so it needs {spread.size} device(s)"
    if given:
        return InvalidArgumentError(
            f"{needs}, but {given} were given.",
            hint="Give that many devices, or set replicas and partitions.",
        )
    return InvalidArgumentError(
        f"{needs}, and the client has {available}.",
        hint="Lower the program for fewer devices, or create a client with more devices.",
    )

"""Gets a program onto a client's devices: by compiling it, from the cache, or from saved bytes."""

import hashlib
from contextlib import suppress

import xlaplug
from xlaplug import _native
from xlaplug._native import Device
from xlaplug.errors import Error, FailedPreconditionError, InvalidArgumentError, UnimplementedError
from xlaplug.log import logger
from xlaplug.options.resolution import values_of
from xlaplug.programs import compile_options
from xlaplug.programs.compile_options import Spread
from xlaplug.programs.diagnostics import explain
from xlaplug.programs.request import Request, prepare
from xlaplug.runtime.compiler import Compiler, signature_of
from xlaplug.runtime.executable import Loaded
from xlaplug.runtime.flag_trial import flags_in_force, note_flags_were_read
from xlaplug.runtime.places import Places
from xlaplug.runtime.spanning import Peers
from xlaplug.storage.cache import CompileCache
from xlaplug.storage.manifest import Manifest, read_manifest


class ProgramLoader:
    """In its methods, an empty `wanted` leaves the choice of devices open."""

    def __init__(
        self, compiler: Compiler, client: _native.Client, places: Places, peers: Peers
    ) -> None:
        self._compiler = compiler
        self._client = client
        self._places = places
        self._peers = peers

    def compile(
        self, request: Request, cache: CompileCache | None, wanted: tuple[Device, ...]
    ) -> Loaded:
        if cache is None:
            return self._compile(request, wanted)
        try:
            key = self._key(request, cache, wanted)
        except (FailedPreconditionError, UnimplementedError) as failure:
            cache._warn(str(failure))
            return self._compile(request, wanted)
        if entry := cache._get(key):
            with suppress(Error):
                loaded = self.load(read_manifest(entry[0]), entry[1], wanted)
                logger.debug("The compile cache %s has the program %s.", cache.folder, key)
                return loaded._replace(from_cache=True)
        logger.debug("The compile cache %s does not have the program %s.", cache.folder, key)
        loaded = self._compile(request, wanted)
        try:
            cache._put(key, loaded.manifest.as_header(), loaded.native.compiled().serialize())
        except Error as failure:
            cache._warn(str(failure))
        return loaded

    def load(self, manifest: Manifest, payload: bytes, wanted: tuple[Device, ...]) -> Loaded:
        devices = self._assign(manifest.spread, wanted)
        options = self._options(manifest.spread, manifest.flags, devices)
        try:
            native = _native.deserialize(self._own(devices), payload, options)
        except Error as refusal:
            raise explain(refusal) from None
        note_flags_were_read(self._compiler.choice)
        if wanted and native.devices() != self._own(wanted):
            raise UnimplementedError(
                f"This plugin loads the executable only on {native.devices()}, which it was "
                "compiled for.",
                hint="Use those, or compile the program again.",
            )
        return self._finish(native, manifest, devices)._replace(payload=payload)

    def _compile(self, request: Request, wanted: tuple[Device, ...]) -> Loaded:
        program = prepare(request)
        devices = self._assign(program.spread, wanted)
        own, options = self._own(devices), self._options(program.spread, request.flags, devices)
        native = self._compiler.compile(
            program, lambda code: _native.compile(own, program.format, code, options)
        )
        signature = signature_of(native.compiled(), program)
        return self._finish(native, Manifest(program.spread, request.flags, signature), devices)

    def _assign(self, spread: Spread, wanted: tuple[Device, ...]) -> tuple[Device, ...]:
        """A device for each partition of each replica: this process's own, if it has enough."""
        devices = wanted or self._places.devices[: spread.size]
        if not wanted and len(devices) < spread.size:
            devices = self._places.all_devices[: spread.size]
        if len(devices) != spread.size:
            raise _wrong_count(spread, len(wanted), len(self._places.all_devices))
        own = self._own(devices)
        if not own:
            raise FailedPreconditionError(
                f"The program would run on {list(devices)}, and none of those is this process's.",
                hint="Compile it only in their processes, or name one of client.devices among "
                "devices.",
            )
        if len(own) < len(devices):
            self._peers.check()
        return devices

    def _own(self, devices: tuple[Device, ...]) -> list[Device]:
        return [device for device in devices if device in self._places]

    def _options(
        self, spread: Spread, flags: compile_options.Flags, devices: tuple[Device, ...]
    ) -> bytes:
        ids = [device.id for device in devices]
        return compile_options.serialize(spread, ids, self._compiler.flags(flags))

    def _finish(
        self, native: _native.LoadedExecutable, manifest: Manifest, devices: tuple[Device, ...]
    ) -> Loaded:
        if signature := manifest.signature:
            native.set_signature(signature.parameters, signature.results, bool(signature.donated))
        if len(self._own(devices)) == len(devices):
            return Loaded(native, manifest)
        self._peers.adopt(native, manifest, devices)
        return Loaded(native, manifest, spanned=devices)

    def _key(self, request: Request, cache: CompileCache, wanted: tuple[Device, ...]) -> str:
        compiler = self._compiler
        flags = compiler.flags(request.flags)
        facts = (
            xlaplug.__version__,
            compiler.maker.build.digest(cache),
            sorted(compiler.maker.features),
            # A library may be a thin shell around a compiler that is upgraded by itself.
            _platform_version(self._client),
            sorted(compiler.library.attributes().items()),
            sorted(values_of(compiler.settings).items()),
            [(device.id, device.kind) for device in self._places.devices],
            len(self._places.all_devices),
            [device.id for device in wanted],
            sorted(request.counts.items()),
            request.donate,
            sorted(flags.items()),
            flags_in_force(compiler.choice),
            hashlib.sha256(request.code).hexdigest(),
        )
        return hashlib.sha256(ascii(facts).encode()).hexdigest()


def _platform_version(client: _native.Client) -> str:
    try:
        return client.platform_version()
    except UnimplementedError:
        return ""


def _wrong_count(spread: Spread, given: int, present: int) -> InvalidArgumentError:
    needs = f"The program has {spread}, so it needs {spread.size} device(s)"
    if given:
        return InvalidArgumentError(
            f"{needs}, but {given} were given.",
            hint="Give that many, or set replicas and partitions.",
        )
    return InvalidArgumentError(
        f"{needs}, and the client has {present}.",
        hint="Lower it for fewer, or create a client with more.",
    )

"""Compiles a program for one device and teaches the executable its signature."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from xlaplug import _native
from xlaplug.errors import Error
from xlaplug.options.resolution import Setting
from xlaplug.plugins.choice import Choice
from xlaplug.plugins.hooks import call_dict_hook
from xlaplug.programs import signature
from xlaplug.programs.compile_options import for_one_device
from xlaplug.programs.jaxlib_mlir import to_text
from xlaplug.programs.versions import compile_compatibly
from xlaplug.runtime.flag_trial import check_flags, note_flags_were_read


class Compiled(NamedTuple):
    loaded: _native.LoadedExecutable
    signature: signature.Signature | None


def compile_for(
    choice: Choice,
    library: _native.Library,
    settings: Mapping[str, Setting],
    code: bytes,
    device: _native.Device,
) -> Compiled:
    # Again, because some plugins read their flags only now.
    check_flags(choice, settings)
    flags = {
        name: value
        for guard in choice.guards
        for name, value in call_dict_hook(guard.compile_flags, choice.library).items()
    }
    options = for_one_device(device.id, flags)
    loaded = compile_compatibly(
        code, library.attributes(), lambda code: _native.LoadedExecutable(device, code, options)
    )
    note_flags_were_read(choice)

    found = _signature_from_plugin(loaded) or _signature_from_source(code)
    if found:
        loaded.set_signature(found.parameters, found.results)
    return Compiled(loaded, found)


def _signature_from_plugin(loaded: _native.LoadedExecutable) -> signature.Signature | None:
    optimized = None
    with suppress(Error):
        optimized = loaded.optimized_program()
    return signature.from_hlo(*optimized) if optimized else None


def _signature_from_source(code: bytes) -> signature.Signature | None:
    text = ""
    with suppress(Error):
        text = to_text(code)
    return signature.from_text(text)

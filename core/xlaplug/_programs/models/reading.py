"""Reads an exported model from a file, from bytes or from a framework's own object."""

import os
import sys
from importlib import import_module

from xlaplug._base import files
from xlaplug._programs.models.exported import ExportedModel
from xlaplug._programs.models.formats import (
    ZIP_MAGIC,
    Framework,
    file_names_in_zip,
    framework_of,
    program_in_jax_export,
)
from xlaplug.errors import FailedPreconditionError, InvalidArgumentError

# Each framework's class of exported models, as its module and its name.
_CLASSES: dict[Framework, tuple[str, str]] = {
    "jax": ("jax.export", "Exported"),
    "torch": ("torch.export", "ExportedProgram"),
}
_TORCH_EXPORT = 'torch.export.save(torch.export.export(module, example_args), "model.pt2")'
_HOW_TO_EXPORT = (
    "Pass the result of jax.export.export or torch.export.export, or the file that its "
    "serialize() or torch.export.save gives."
)


def read_model(source: object, name: str | None = None) -> ExportedModel:
    """`name` is how messages refer to bytes that the caller has read from a file."""
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        source = files.read_bytes(source, "the model")
    if isinstance(source, bytes | bytearray | memoryview):
        name, source = name or "The data", bytes(source)
        framework = framework_of(source) or _refuse(source, name)
        _check_for_damage(source, name, framework)
    else:
        framework, name = _framework_of_object(source), "The model"
    # The readers are in the frameworks' adapters, which are imported only for their own models.
    try:
        reader = import_module(f"xlaplug.{framework}._exported")
    except ImportError as failure:
        if framework != "torch":
            raise
        raise FailedPreconditionError(
            f"{name} is from PyTorch, whose reader cannot be imported "
            f"({str(failure).splitlines()[0]}).",
            hint="Install xlaplug's torch extra, or run: pip install torch 'torchax>=0.0.14.dev0'",
        ) from failure
    model: ExportedModel = reader.read(source, name)
    return model


def _check_for_damage(data: bytes, name: str, framework: Framework) -> None:
    # These imports are late because every client imports this module, and few read a model.
    from xlaplug._programs import archives
    from xlaplug._programs.models import trial_parse

    if framework == "torch":
        archives.check_contents(data, name)
    else:
        trial_parse.check_program(bytes(program_in_jax_export(data) or b""), name)


def _framework_of_object(source: object) -> Framework:
    for framework, (module, class_name) in _CLASSES.items():
        if module in sys.modules and isinstance(source, getattr(sys.modules[module], class_name)):
            return framework
    raise InvalidArgumentError(
        f"Expected an exported model, got {type(source).__name__}.", hint=_HOW_TO_EXPORT
    )


def _refuse(data: bytes, name: str) -> Framework:
    if data.startswith(ZIP_MAGIC):
        members = file_names_in_zip(data)
        if "constants.pkl" in members:
            raise InvalidArgumentError(
                f"{name} is TorchScript, which xlaplug cannot run.",
                hint=f"Export the original module instead: {_TORCH_EXPORT}",
            )
        if "data.pkl" in members:
            raise InvalidArgumentError(
                f"{name} is from torch.save, so it has weights but no program.",
                hint=f"Build the module, load those weights, and export it: {_TORCH_EXPORT}",
            )
        raise InvalidArgumentError(
            f"{name} is a zip archive, but not a whole .pt2 file.", hint=_HOW_TO_EXPORT
        )
    raise InvalidArgumentError(
        f"{name} is neither a jax.export artifact nor a .pt2 file.",
        hint=f"{_HOW_TO_EXPORT} Pass StableHLO or HLO to client.compile, and a saved executable "
        "to client.load.",
    )

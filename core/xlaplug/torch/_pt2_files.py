"""Opens a `.pt2` file with PyTorch's own reader, also where the exporter's setup is absent.

That reader needs the device on which the model was exported, and the classes of its pytrees. So a
file that names a GPU, or a class that is not registered, is first edited in memory.
"""

import io
import json
import shutil
import zipfile
from importlib import import_module
from typing import Any

from xlaplug.errors import Error, FailedPreconditionError, InvalidArgumentError
from xlaplug.torch._call_trees import field_names, pytree
from xlaplug.torch._tensors import torch

_HOW_TO_SAVE = 'torch.export.save(torch.export.export(module, example_args), "model.pt2")'


def load_program(data: bytes, name: str) -> Any:
    """Return the file's ExportedProgram."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        if "serialized_exported_program.json" in archive.namelist():
            return torch.export.load(io.BytesIO(data))
        chosen, edits = _choose_model(archive, name), _edits(archive, name)
        # torch.export.load would log the cause of a failure, and then raise another error.
        load = import_module("torch.export.pt2_archive._package").load_pt2
        contents = load(_edited(archive, edits) if edits else io.BytesIO(data))
        return contents.exported_programs[chosen]
    except (Error, MemoryError):
        raise
    except Exception as failure:
        raise InvalidArgumentError(
            f"{name} cannot be read by PyTorch {torch.__version__}: {_causes(failure)}",
            hint="If the model has custom operators, import the module that defines them first. "
            "Otherwise the file is damaged or from another release, so export it again.",
        ) from failure


def _causes(failure: BaseException) -> str:
    first_line = str(failure).strip().partition("\n")[0]
    text = f"{type(failure).__name__}: {first_line:.300}"
    return f"{text}\n{_causes(failure.__cause__)}" if failure.__cause__ else text


def _members(archive: zipfile.ZipFile, folder: str | tuple[str, ...]) -> list[str]:
    """All members are in one top folder, which is named as the file was when it was saved."""
    return [x for x in archive.namelist() if x.partition("/")[2].startswith(folder)]


def _choose_model(archive: zipfile.ZipFile, name: str) -> str:
    models = [x.rpartition("/")[2].removesuffix(".json") for x in _members(archive, "models/")]
    if "model" in models:
        return "model"
    if len(models) == 1:
        return models[0]
    if models:
        problem = f"has several models: {', '.join(models)}"
    elif _members(archive, "data/aotinductor/"):
        problem = "is an AOTInductor package, which has machine code and no graph"
    else:
        problem = "has no exported program"
    raise InvalidArgumentError(
        f"{name} {problem}.", hint=f"Save one exported program on its own: {_HOW_TO_SAVE}"
    )


def _edits(archive: zipfile.ZipFile, name: str) -> dict[str, bytes | None]:
    """Return the new contents of the members that must change. None removes a member."""
    # PyTorch would load the machine code that may be packed beside a graph.
    edits: dict[str, bytes | None] = dict.fromkeys(_members(archive, "data/aotinductor/"))
    for member in _members(archive, ("models/", "data/weights/", "data/constants/")):
        if member.endswith(".json"):
            text = archive.read(member)
            portable = json.loads(text, object_hook=lambda x: _portable(x, name))
            if portable != json.loads(text):
                edits[member] = json.dumps(portable).encode()
    # The example arguments are a pickle with the same devices and classes.
    find_classes = torch.serialization.get_unsafe_globals_in_checkpoint
    for member in _members(archive, "data/sample_inputs/"):
        pickled = archive.read(member)
        if pickled and (edits or find_classes(io.BytesIO(pickled))):
            edits[member] = _plain_examples(pickled)
    return edits


def _plain_examples(pickled: bytes) -> bytes:
    """Keep only the tensors among the leaves, or nothing if a class cannot be imported."""
    try:
        examples = torch.load(io.BytesIO(pickled), "cpu", weights_only=False)
    except (ImportError, AttributeError):
        return b""
    leaves = [x if torch.is_tensor(x) else None for x in pytree.tree_leaves(examples)]
    torch.save((tuple(leaves), {}), result := io.BytesIO())
    return result.getvalue()


def _portable(entry: dict[str, Any], name: str) -> dict[str, Any]:
    # A meta tensor has no values, and must not become one of zeros.
    if entry.keys() == {"type", "index"} and entry["type"] not in ("cpu", "meta"):
        return {"type": "cpu", "index": None}
    for key in entry.keys() & {"in_spec", "out_spec"}:
        known = json.loads(entry[key], object_hook=lambda x: _with_known_class(x, name))
        if known != json.loads(entry[key]):
            entry[key] = json.dumps(known)
    return entry


def _with_known_class(node: dict[str, Any], name: str) -> dict[str, Any]:
    """A class that is not registered becomes a dict, if the file has the names of its fields."""
    kind, context = node.get("type"), node.get("context")
    if kind == "collections.namedtuple" and context not in pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE:
        return node | {"type": "builtins.tuple", "context": "null"}
    if kind is None or kind in pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE:
        return node
    try:
        fields = field_names(json.loads(context or ""), len(node["children_spec"]))
    except (TypeError, ValueError):
        fields = None
    if fields is None:
        raise FailedPreconditionError(
            f"{name} takes or returns a {kind}, which is not registered as a pytree.",
            hint="Import the module that registers it before loading the model, or export a "
            "wrapper that takes and returns tuples, lists and dicts of tensors.",
        )
    return node | {"type": "builtins.dict", "context": json.dumps(fields)}


def _edited(archive: zipfile.ZipFile, edits: dict[str, bytes | None]) -> io.BytesIO:
    result = io.BytesIO()
    with zipfile.ZipFile(result, "w") as target:
        for member in archive.namelist():
            if member not in edits:
                with archive.open(member) as old, target.open(member, "w", force_zip64=True) as new:
                    shutil.copyfileobj(old, new)
            elif (contents := edits[member]) is not None:
                target.writestr(member, contents)
    result.seek(0)
    return result

"""Describes the public surface of the installed xlaplug.

At a release, run this file to record it: python tests/released/surface.py tests/released/0.1.0
It uses only public names.
"""

import inspect
import json
import os
import re
import subprocess
import sys
import tempfile
from importlib import import_module
from importlib.metadata import distribution
from pathlib import Path

os.environ["TPU_SKIP_MDS_QUERY"] = "1"

import typer

import xlaplug
from xlaplug_cli.app import app

PACKAGE = Path(xlaplug.__file__).parent
PLUGINS = {"cpu": "CpuPlugin", "cuda": "CudaPlugin", "tpu": "TpuPlugin", "jaxlib": "JaxlibPlugin"}
MODULES = ["", ".checks", ".checks.shell", ".conformance", ".errors", ".host", ".jax", ".layer"]
MODULES = [f"xlaplug{name}" for name in (*MODULES, ".sdk", ".spmd", ".torch_xla")]
# Only xlaplug makes these, so their constructors are private.
NOT_CONSTRUCTED = {
    *("Buffer", "Checkup", "Client", "CompiledProgram", "Coordinator", "Device", "Executable"),
    *("LoadedLibrary", "Loader", "Memory", "Package", "ShardedArray", "ShardedExecutable"),
    *("Program", "Store"),
}
# The keys below these fields are data, such as the names of options.
OPEN_FIELDS = {"attributes", "environment", "variables"}

PROGRAM = """func.func @main() -> tensor<2xf32> {
  %0 = stablehlo.constant dense<1.0> : tensor<2xf32>
  return %0 : tensor<2xf32>
}"""
CLIENT = "import xlaplug; xlaplug.create_client('cpu').put([1])"
COMMANDS = {
    "list": ["list"],
    "info": ["info", "cpu"],
    "failure": ["info", "absent"],
    "doctor": ["doctor", "cpu"],
    "run": ["run", "main.mlir"],
    "run --output": ["run", "main.mlir", "--output", "results"],
    "compile": ["compile", "main.mlir"],
    "launch": ["launch", "-n", "1", "--", "true"],
    "launch --dry-run": ["launch", "-n", "2", "--dry-run", "--", "true"],
    "trace": ["trace", "--validate", "--", sys.executable, "-c", CLIENT],
    "new": ["new", "acme"],
    "check": ["check", "cpu", "--group", "client"],
    "check --list": ["check", "--list"],
}


def signature_of(function):
    """As text without annotations, such as "plugin=None, *, store=None"."""
    parameters = [
        x.replace(annotation=x.empty, default=_plain(x.default))
        for x in inspect.signature(function).parameters.values()
        if x.name not in ("self", "cls")
    ]
    return str(inspect.Signature(parameters))[1:-1]


def _plain(default):
    is_plain = default in (inspect.Parameter.empty, None, ()) or type(default) in (bool, int, float)
    return default if is_plain or type(default) is str else NotImplemented


def names_in(module_name):
    """Each public name, with its signature if it can be called."""
    module = import_module(module_name)
    for name in module.__all__:
        value, path = getattr(module, name), f"{module_name}.{name}"
        if inspect.isclass(value):
            yield from _members(path, value)
        else:
            yield path, signature_of(value) if inspect.isfunction(value) else None


def _members(path, kind):
    if issubclass(kind, Exception):
        yield path, None
        yield f"{path}.code == {kind.code}", None
        yield from ((f"{path} is a {base.__name__}", None) for base in kind.__mro__[1:-3])
        return
    yield path, None if kind.__name__ in NOT_CONSTRUCTED else signature_of(kind)
    # Native classes have no signatures, so those come from the stubs, which CI checks.
    stubs = {}
    exec(f"from __future__ import annotations\n{(PACKAGE / '_native.pyi').read_text()}", stubs)
    for name in {*dir(kind), *getattr(kind, "__dataclass_fields__", ())}:
        owner = next((base for base in kind.__mro__ if name in vars(base)), kind)
        if re.match("_(?!_(call|array|dlpack|enter|exit|await|len|iter))", name):
            continue
        if owner.__module__.startswith("xlaplug"):
            member = getattr(kind, name, None)
            if kind.__name__ in ("Buffer", "Device", "Memory"):
                member = getattr(stubs[kind.__name__], name, None)
            is_method = inspect.isfunction(member) or inspect.ismethod(member)
            yield f"{path}.{name}", signature_of(member) if is_method else None


def python_names():
    names = dict(pair for module in MODULES for pair in names_in(module))
    installer = inspect.signature(xlaplug.checks.Checkup.installer).return_annotation
    for name in "install", "reinstall", "uninstall":
        names[f"checkup.installer().{name}"] = signature_of(getattr(installer, name))
    for name, kind in PLUGINS.items():
        plugin = getattr(import_module(f"xlaplug_plugins.{name}"), kind)
        names[f"xlaplug_plugins.{name}.{kind}"] = signature_of(plugin)
    return names


def flags():
    root = typer.main.get_command(app)
    for name, command in {"": root, **root.commands}.items():
        positions = [x for x in command.params if x.param_type_name == "argument"]
        for x in command.params:
            spellings = [f"argument {positions.index(x)}"] if x in positions else x.opts
            form = "switch" if getattr(x, "is_flag", False) else f"default {x.default!r}"
            form += ", repeatable" * (x.multiple or x.nargs < 0) + ", required" * x.required
            yield from (f"xlaplug {name} {spelling}: {form}" for spelling in spellings)


def options():
    for name in PLUGINS:
        for option in xlaplug.get_plugin(name).option_schema:
            yield f"{name} {option.name}: {option.type.__name__}"
            yield from (f"{name} {option.name} from {getattr(x, 'name', x)}" for x in option.env)


def variables():
    """Those that the Python source or a native library mentions."""
    plugins = Path(import_module("xlaplug_plugins").__file__).parent
    native = xlaplug.layer.library_path().parent
    for path in (*PACKAGE.rglob("*.py"), *plugins.rglob("*.py"), *native.glob("lib*.so")):
        found = re.findall(rb'["\0]((?:XLAPLUG|PJRT)_[A-Z_]*[A-Z])(?=["\0])', path.read_bytes())
        yield from (name.decode() for name in found)


def sdk_names():
    include = xlaplug.layer.include_path()
    for path in include.glob("xlaplug/**/*.h"):
        yield str(path.relative_to(include))
        code = re.sub(r'//.*|"(?:[^"\\\n]|\\.)*"', "", path.read_text())
        yield from re.findall(r"\b(?:[A-Z][a-z]\w*|XLAPLUG_\w+)", code)


def entry_point_names():
    return [f"{x.group}: {x.name}" for x in distribution("xlaplug").entry_points]


def json_fields(name, folder):
    """The path and type of each field in a command's JSON, and the ids of the rules."""
    Path(folder, "main.mlir").write_text(PROGRAM)
    command, *rest = COMMANDS[name]
    words = [sys.executable, "-m", "xlaplug_cli", command, "--json", *rest]
    document = json.loads(subprocess.run(words, cwd=folder, capture_output=True).stdout)
    rules = [f"rule {x['rule']}" for x in document.get("rules", ())]
    return sorted({*_fields(document, ""), *rules})


def _fields(value, path):
    if isinstance(value, dict) and path.rpartition(".")[2] not in OPEN_FIELDS:
        for name, item in value.items():
            yield f"{path}.{name}"
            yield from _fields(item, f"{path}.{name}")
    elif isinstance(value, list):
        yield from (field for item in value for field in _fields(item, f"{path}[]"))
    elif value is not None:
        yield f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}"


LISTS = {x.__name__: x for x in (flags, options, variables, sdk_names, entry_point_names)}


def record(folder):
    parts = {name: sorted(set(function())) for name, function in LISTS.items()}
    parts |= {"python": python_names(), "torch": dict(names_in("xlaplug.torch"))}
    with tempfile.TemporaryDirectory() as scratch:
        documents = {name: json_fields(name, scratch) for name in COMMANDS}
    folder.mkdir(exist_ok=True)
    for name, data in ("names", parts), ("json_fields", documents):
        (folder / f"{name}.json").write_text(json.dumps(data, indent=1, sort_keys=True) + "\n")


if __name__ == "__main__":
    record(Path(sys.argv[1]))

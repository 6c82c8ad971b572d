"""Reads the name under which a wheel registers with JAX, without running the wheel's code."""

import ast
import re
import warnings
from pathlib import Path

from xlaplug.host import find_installed

_FUNCTIONS = ("register_plugin", "register_backend_factory")


def jax_name_of(module: str) -> str | None:
    """Return the platform's name as JAX spells it, or None unless the source shows exactly one."""
    stem = module.replace(".", "/")
    for source in [*find_installed(f"{stem}/__init__.py"), *find_installed(f"{stem}.py")][:1]:
        # A package may leave the call to one of its modules.
        siblings = sorted(source.parent.glob("*.py")) if source.name == "__init__.py" else []
        for file in dict.fromkeys([source, *siblings]):
            if names := _registered_in(file):
                name = names.pop()
                return name if not names and re.fullmatch(r"\w[\w.-]*", name) else None
    return None


def _registered_in(file: Path) -> set[str]:
    """Return the first argument of each call. One that is computed counts as ""."""
    try:
        source = file.read_bytes()
        if not any(function.encode() in source for function in _FUNCTIONS):
            return set()
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except (OSError, SyntaxError, ValueError, RecursionError):
        return set()
    nodes = list(ast.walk(tree))
    names: set[str] = set()
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        if getattr(call.func, "attr", getattr(call.func, "id", None)) in _FUNCTIONS:
            by_keyword = (x.value for x in call.keywords if x.arg in ("plugin_name", "name"))
            for argument in [*call.args, *by_keyword][:1]:
                names.update(map(_text_of, _values_of(argument, nodes)))
    return names


def _values_of(argument: ast.expr, nodes: list[ast.AST]) -> list[ast.expr | None]:
    """Return all that is assigned to the argument if it is a variable, or else the argument."""
    values = []
    for node in nodes if isinstance(argument, ast.Name) else ():
        if isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            if ast.unparse(argument) in (getattr(target, "id", None) for target in targets):
                values.append(node.value)
    return values or [argument]


def _text_of(node: ast.expr | None) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""

"""Looks in a library's source for a name that JAX lacks, which is faster than importing it.

It runs in the examined Python, after `import jax`. A suspicion only leads to the real import.
"""

from __future__ import annotations

import ast
import os
import re
import sys
import warnings
from collections.abc import Iterator
from functools import lru_cache
from importlib.machinery import PathFinder

# Importing less source than this takes no longer than scanning a large library.
_SMALL = 50_000
_NOT_IMPORTED = re.compile(r"(?:.*_)?(?:test|example|benchmark)|__pycache__")
_IMPORT = re.compile(r"\n *(?:from (jax\b[\w.]*) import (\([^)]*|.*)|import (jax\b.*))")
# A library that suits several releases of JAX chooses among names under such a condition.
_GUARD = re.compile(r"(?i)version|hasattr|TYPE_CHECKING|__name__|_jax|jax_")
_BINDING = re.compile(r"([\w.]+)(?: as (\w+))?")


def scan(folders: list[str], is_known: bool, everyday: list[str]) -> tuple[bool, list[str]]:
    """Return whether to import the library, and a use of an `everyday` name that JAX lacks.

    That use is a name and its place, or is empty. It would fail only when a function is called.
    """
    size = 0
    later: list[str] = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for path, source in _sources(folders):
            size += len(source)
            missing = [(position, name) for position, name in _uses(source) if _is_missing(name)]
            names = {source.count("\n", 0, position): name for position, name in missing}
            if not names:
                continue
            try:
                tree = ast.parse(source[1:])
            except (SyntaxError, ValueError):
                continue
            is_lazy = "from __future__ import annotations" in source
            if names.keys() & set(_lines(tree, is_lazy, in_functions=False)):
                return True, []
            for line, name in sorted(names.items()):
                found = [x for x in everyday if f"{name}.".startswith(f"{x}.") and _is_missing(x)]
                if found and not later and line in _lines(tree, is_lazy, in_functions=True):
                    later = [found[0], f"{path}, line {line}"]
    return is_known and size < _SMALL, later


def _sources(folders: list[str]) -> Iterator[tuple[str, str]]:
    for top in folders:
        for folder, subfolders, files in os.walk(top):
            subfolders[:] = [name for name in subfolders if not _NOT_IMPORTED.match(name)]
            for name in files:
                if name.endswith(".py") and not name.endswith("_test.py"):
                    path = os.path.join(folder, name)
                    with open(path, encoding="utf-8-sig", errors="replace") as file:
                        # With this, every line follows a line break, and the first is number 1.
                        yield path, "\n" + file.read()


def _uses(source: str) -> Iterator[tuple[int, str]]:
    """Yield the position and the full name of everything in JAX that `source` mentions."""
    aliases = {}
    for match in _IMPORT.finditer(source):
        for name, alias in _BINDING.findall(re.sub("#.*", "", match[2] or match[3] or "")):
            full = f"{match[1]}.{name}" if match[1] else name
            yield match.start() + 1, full
            aliases[alias or name.partition(".")[0]] = full if alias or match[1] else "jax"
    for alias, full in aliases.items():
        for match in re.finditer(alias + r"((?:\.\w+)+)", source):
            before = source[match.start() - 1]
            if not before.isalnum() and before not in "_./`'\"":
                yield match.start(), full + match[1]


@lru_cache(maxsize=None)  # noqa: UP033 (Python 3.7 has no functools.cache.)
def _is_missing(name: str) -> bool:
    prefix, *rest = name.split(".")
    value = sys.modules.get(prefix)
    for part in rest if value else ():
        prefix += f".{part}"
        try:
            value = sys.modules.get(prefix) or getattr(value, part)
        except Exception:
            # A submodule that is not imported yet stays so, since that could be slow.
            folders = getattr(value, "__path__", None)
            return not folders or not PathFinder.find_spec(part, list(folders))
    return False


def _lines(node: ast.AST, has_lazy_annotations: bool, in_functions: bool) -> Iterator[int]:
    """Yield the lines that use a name with no guard, during the import or also in functions."""
    if isinstance(node, (ast.Attribute, ast.Import, ast.ImportFrom)):
        yield node.lineno
    if isinstance(node, ast.Try) or _is_guard(node):
        return
    if isinstance(node, ast.With) and "suppress" in ast.dump(node.items[0]):
        return
    skipped = ["annotation", "returns"] if has_lazy_annotations else []
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)) and not in_functions:
        skipped.append("body")
    for field, value in ast.iter_fields(node):
        for child in value if isinstance(value, list) else [value]:
            if field not in skipped and isinstance(child, ast.AST):
                yield from _lines(child, has_lazy_annotations, in_functions)
                # The statements after a guard that returns are its other branch.
                if _is_guard(child) and any(isinstance(x, ast.Return) for x in ast.walk(child)):
                    break


def _is_guard(node: ast.AST) -> bool:
    return isinstance(node, (ast.If, ast.IfExp)) and bool(_GUARD.search(ast.dump(node.test)))

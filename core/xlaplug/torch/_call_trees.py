"""Names the leaves of an exported program's pytrees, and finds those leaves in a call."""

from collections import Counter, OrderedDict, defaultdict, namedtuple
from collections.abc import Hashable, Iterator, Mapping, Sequence
from importlib import import_module
from typing import Any, TypeAlias

from xlaplug.errors import InvalidArgumentError

pytree: Any = import_module("torch.utils._pytree")

Path: TypeAlias = tuple[Hashable, ...]


class Tree:
    """A TreeSpec with a key for each child. PyTorch's own functions are too slow for each call."""

    def __init__(self, spec: Any) -> None:
        self._type, self._context = spec.type, spec.context
        # Older releases of PyTorch have only the attribute, and newer ones warn about it.
        specs = spec.children() if hasattr(spec, "children") else spec.children_specs
        children = [Tree(x) for x in specs]
        names = self._child_names(len(children))
        self._has_names = names is not None
        self.children: dict[Hashable, Tree] = dict(
            enumerate(children) if names is None else zip(names, children, strict=True)
        )

    @property
    def is_leaf(self) -> bool:
        return self._type is None

    def paths(self, root: Path = ()) -> Iterator[Path]:
        if self.is_leaf:
            yield root
        for key, child in self.children.items():
            yield from child.paths((*root, key))

    @property
    def is_plain(self) -> bool:
        is_builtin = self._type in (None, dict, list, tuple)
        return is_builtin and all(x.is_plain for x in self.children.values())

    def with_leaves(self, leaves: Iterator[Any]) -> Any:
        """Return the dicts, lists and tuples of a plain tree."""
        if self.is_leaf:
            return next(leaves)
        children = {key: child.with_leaves(leaves) for key, child in self.children.items()}
        return children if self._type is dict else self._type(children.values())

    def collect(self, value: Any, path: Path, leaves: list[Any]) -> None:
        """Append the value's leaves. Raises Mismatch if it has another structure."""
        if self.is_leaf:
            leaves.append(value)
        else:
            _collect_children(self.children, self._children_of(value, path), path, leaves)

    def _child_names(self, count: int) -> Sequence[Hashable] | None:
        if self._type is namedtuple:
            return list(self._context._fields)
        if self._type is defaultdict:
            return list(self._context[1])
        if isinstance(self._type, type) and issubclass(self._type, dict):
            keys = self._context
            if isinstance(keys, list) and len(keys) == count:
                return keys
        return field_names(self._context, count)

    def _children_of(self, value: Any, path: Path) -> Mapping[Any, Any]:
        if self._has_names and isinstance(value, Mapping):
            is_ordered = self._type is OrderedDict and value.keys() == self.children.keys()
            if is_ordered and list(value) != list(self.children):
                raise Mismatch(
                    f"{dotted(path)} has the order {list(value)!r:.200} instead of "
                    f"{list(self.children)!r:.200}"
                )
            return value
        if self._has_names and isinstance(value, tuple) and hasattr(value, "_asdict"):
            return dict(value._asdict())
        if self._type in (list, tuple, namedtuple) and isinstance(value, list | tuple):
            keys = [*self.children, *range(len(self.children), len(value))]
            return dict(zip(keys, value, strict=False))
        if type(value) is not self._type:
            raise Mismatch(
                f"{dotted(path)} is of type {type(value).__name__} instead of {self._type.__name__}"
            )
        children, context = pytree.SUPPORTED_NODES[self._type].flatten_fn(value)
        if context != self._context or len(children) != len(self.children):
            raise Mismatch(
                f"{dotted(path)} has {len(children)} field(s) and the static data {context!r:.200} "
                f"instead of {len(self.children)} and {self._context!r:.200}"
            )
        return dict(zip(self.children, children, strict=True))


class Mismatch(Exception):
    """Says where a call differs from the export."""


class Parameters:
    """The parameters of an exported `forward`, each with the tree of its argument."""

    def __init__(self, spec: Any, names: Sequence[str] | None) -> None:
        self._tree = Tree(spec)
        positional, named = (x.children for x in self._tree.children.values())
        self._positional = [names[i] if names else f"args_{i}" for i in range(len(positional))]
        self._named = list(map(str, named))
        self.trees: dict[Hashable, Tree] = dict(
            zip(self._positional, positional.values(), strict=True)
        )
        self.trees |= named
        self.paths = [path for name, tree in self.trees.items() for path in tree.paths((name,))]
        self._is_flat = all(tree.is_leaf for tree in self.trees.values())

    def skeleton(self, leaves: Sequence[Any]) -> object:
        return self._tree.with_leaves(iter(leaves)) if self._tree.is_plain else None

    def flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        count = len(self._positional)
        if self._is_flat and len(args) == count and list(kwargs) == self._named:
            return [*args, *kwargs.values()]
        # The export has lost the order of the other parameters, so they must be passed by name.
        if len(args) > count:
            raise self._error(f"there are {len(args)} positional argument(s) instead of {count}")
        given = dict(zip(self._positional, args, strict=False))
        if twice := sorted(given.keys() & kwargs.keys()):
            raise self._error(f"{twice[0]} is given twice")
        leaves: list[Any] = []
        try:
            _collect_children(self.trees, given | kwargs, (), leaves)
        except Mismatch as mismatch:
            raise self._error(str(mismatch)) from None
        return leaves

    def _error(self, problem: str) -> InvalidArgumentError:
        names = [*self._positional, *(f"{name}=..." for name in self._named)]
        return InvalidArgumentError(
            f"The arguments do not match the model's: {problem}.",
            hint=f"Call it as model({', '.join(names)}), with the pytrees and the constants that "
            "it was exported with. model.inputs lists their arrays.",
        )


def _collect_children(
    trees: Mapping[Any, Tree], given: Mapping[Any, Any], path: Path, leaves: list[Any]
) -> None:
    if trees.keys() != given.keys():
        missing = [f"{dotted((*path, key))} is missing" for key in trees if key not in given]
        extra = [f"{dotted((*path, key))} is extra" for key in given if key not in trees]
        raise Mismatch("; ".join(missing[:3] + extra[:3]))
    for key, tree in trees.items():
        tree.collect(given[key], (*path, key), leaves)


def field_names(context: object, count: int) -> list[str] | None:
    """Return the names that a node's static data has for its children, if it has any."""
    match context:
        # A dataclass lists its children, and then the fields that are None.
        case [list(names), list()] | list(names) if all(isinstance(x, str) for x in names):
            return names if len(names) == len(set(names)) == count else None
    return None


def dotted(path: Path) -> str:
    return ".".join(map(str, path))


def leaf_names(paths: Sequence[Path]) -> list[str]:
    """Return each path with dots. Where two would be equal, they are spelled with subscripts."""
    counts = Counter(map(dotted, paths))
    return [
        (dotted(path) or "result")
        if counts[dotted(path)] == 1
        else "".join([str(path[0]), *(f"[{key!r}]" for key in path[1:])])
        for path in paths
    ]

"""Names the leaves of an export's pytrees, and says how a call's pytrees differ from them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from importlib import import_module
from itertools import islice
from typing import Any, Self

from xlaplug.errors import InvalidArgumentError

tree_util: Any = import_module("jax.tree_util")

_MOST_DIFFERENCES = 5


class Parameters:
    """The parameters of an exported function, or those that remain after some were bound.

    A skeleton is a pytree with the structure of an argument. `positional` and `named` map each
    parameter's name to its skeleton.
    """

    def __init__(self, positional: Mapping[str, Any], named: Mapping[str, Any]) -> None:
        self._positional, self._named = dict(positional), dict(sorted(named.items()))
        self._skeletons = self._positional | self._named
        self._structure = tree_util.tree_structure((tuple(positional.values()), self._named))

    @cached_property
    def leaf_names(self) -> list[str]:
        return leaf_names(self._skeletons)

    def flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        try:
            leaves: list[Any] = self._structure.flatten_up_to((args, kwargs))
        except (ValueError, TypeError):
            return self._leaves(self._by_name(args, kwargs), self._skeletons)
        return leaves

    def skeleton(self, leaves: Sequence[int]) -> object:
        return self._structure.unflatten(leaves) if is_plain(self._structure) else None

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[dict[int, Any], Self]:
        given = self._by_name(args, kwargs)
        bound = {name: x for name, x in self._skeletons.items() if name in given}
        owners = [name for name, x in self._skeletons.items() for _ in tree_util.tree_leaves(x)]
        indices = [index for index, name in enumerate(owners) if name in bound]
        rest = type(self)(
            {name: x for name, x in self._positional.items() if name not in bound},
            {name: x for name, x in self._named.items() if name not in bound},
        )
        return dict(zip(indices, self._leaves(given, bound), strict=True)), rest

    def _by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        if len(args) > len(self._positional):
            raise self._mismatch(
                f"there are {len(args)} positional argument(s) instead of {len(self._positional)}"
            )
        given = dict(zip(self._positional, args, strict=False))
        if twice := sorted(given.keys() & kwargs.keys()):
            raise self._mismatch(f"{twice[0]} is given twice")
        return given | kwargs

    def _leaves(self, given: dict[str, Any], skeletons: dict[str, Any]) -> list[Any]:
        try:
            if given.keys() == skeletons.keys():
                structure = tree_util.tree_structure(list(skeletons.values()))
                return list(structure.flatten_up_to([given[name] for name in skeletons]))
        except (ValueError, TypeError):
            pass
        differences = _differences_among(skeletons, given, "")
        shown = list(islice(differences, _MOST_DIFFERENCES))
        if more := sum(1 for _ in differences):
            shown.append(f"and {more} more")
        raise self._mismatch("; ".join(shown) or "their pytrees differ")

    def _mismatch(self, problem: str) -> InvalidArgumentError:
        names = [*self._positional, *(["*", *self._named] if self._named else [])]
        return InvalidArgumentError(
            f"The arguments do not match the model's: {problem}.",
            hint=f"Call it as model({', '.join(names)}), with the pytrees that it was exported "
            "with. model.inputs lists their arrays.",
        )


def leaf_names(skeletons: Mapping[str, Any]) -> list[str]:
    """Return each leaf's path with dots. Where two would be equal, they get JAX's spelling."""
    paths = [
        (root, path)
        for root, skeleton in skeletons.items()
        for path, _ in tree_util.tree_flatten_with_path(skeleton)[0]
    ]
    names = [".".join([root] * bool(root) + list(map(_key_name, path))) for root, path in paths]
    counts = Counter(names)
    return [
        name if counts[name] == 1 else root + tree_util.keystr(path)
        for name, (root, path) in zip(names, paths, strict=True)
    ]


def is_plain(structure: Any) -> bool:
    node = structure.node_data()
    is_builtin = node is None or node[0] in (dict, list, tuple, type(None))
    return is_builtin and all(map(is_plain, structure.children()))


def _key_name(key: Any) -> str:
    return str(tree_util.keystr((key,), simple=True))


def _differences_among(
    expected: Mapping[str, Any], given: Mapping[str, Any], prefix: str
) -> Iterator[str]:
    yield from (f"{prefix}{name} is missing" for name in expected if name not in given)
    yield from (f"{prefix}{name} is extra" for name in given if name not in expected)
    for name in filter(given.__contains__, expected):
        yield from _differences(expected[name], given[name], prefix + name)


def _differences(expected: Any, given: Any, path: str) -> Iterator[str]:
    if tree_util.all_leaves([expected]):
        return
    if type(given) is not type(expected):
        yield f"{path} has the type {type(given).__name__} instead of {type(expected).__name__}"
        return
    (wanted, wanted_node), (found, found_node) = _one_level(expected), _one_level(given)
    yield from _differences_among(wanted, found, f"{path}.")
    if wanted.keys() == found.keys() and wanted_node != found_node:
        yield f"{path} has the static data {found_node!r:.200} instead of {wanted_node!r:.200}"


def _one_level(node: Any) -> tuple[dict[str, Any], Any]:
    """Return a node's children by name, and its static data."""
    # JAX sorts the keys, which fails if they have several types.
    if type(node) is dict:
        return {str(key): child for key, child in node.items()}, None
    children: Sequence[tuple[Any, Any]]
    children, structure = tree_util.tree_flatten_with_path(node, lambda x: x is not node)
    return {_key_name(path[0]): child for path, child in children}, structure.node_data()[1]

"""Decides which of the given arrays is which input. Where a name could mean two, it refuses."""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from difflib import get_close_matches
from pathlib import PurePath
from typing import NamedTuple, TypeAlias

import numpy as np

from xlaplug._programs.calls.array_files import Input
from xlaplug._programs.calls.names import parts_of
from xlaplug.errors import InvalidArgumentError

_Path: TypeAlias = tuple[str, ...]
# The inputs that a name may stand for, each with the part of its path that the name leaves out.
_Candidates: TypeAlias = dict[int, _Path]

# Checkpoints often have one of these around the tree, whatever the function calls its argument.
_WRAPPERS = ("params", "model", "module", "state_dict", "_orig_mod")
# Flax's NNX keeps each array in an attribute with one of these names.
_HOLDERS = ("value", "raw_value")
_NUMBERED = re.compile(r"(?:arr_|arg_?|input_?)?(\d{1,9})")
_MAX_LISTED = 8
_DROPPED = " JAX drops a lowered function's unused arguments unless jit has keep_unused=True."


class Given(NamedTuple):
    """A value, and where it is from, such as "x.npy" or "w in weights.npz"."""

    value: object
    origin: str


def listed(names: Iterable[str]) -> str:
    names = list(names)
    more = f" and {len(names) - _MAX_LISTED:,} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(names[:_MAX_LISTED]) + more


class Matcher:
    """`names` has "" for an input without a name. `weights` are filled only by their names."""

    def __init__(
        self, names: Sequence[str], weights: Sequence[str] = (), *, is_model: bool = False
    ) -> None:
        self._why_extra = "" if is_model else _DROPPED
        self._names, self._count = [*names, *weights], len(names)
        self._paths = list(map(parts_of, self._names))
        self._found: dict[int, Given] = {}
        self._by_ending: defaultdict[str, _Candidates] = defaultdict(dict)
        for index, path in enumerate(self._paths):
            for whole in {path, _without_holder(path)}:
                for start in reversed(range(len(whole))):
                    # Keywords cannot have dots, so numpy.savez often gets a_b for a.b.
                    self._by_ending["_".join(whole[start:])][index] = whole[:start]

    def match(
        self, inputs: Sequence[Input], *, keeps_order: bool = False, has_defaults: bool = False
    ) -> dict[int, Given]:
        """Return the values by index, where the weights follow the inputs.

        With `keeps_order`, the name of an .npy file does not move it. With `has_defaults`, inputs
        may be left out if all that are given have names.
        """
        unnamed = {i: self._unnamed(x) for i, x in enumerate(inputs)}
        named = [x for i, x in enumerate(inputs) if not unnamed[i]]
        # A file may fit two trees alike, until another file has taken one of them.
        for file in [x for x in named if not self._place(x, is_last_try=False)]:
            self._place(file, is_last_try=True)
        rest = [given for values in unnamed.values() for given in values]
        lone = [x for x in inputs if x.arrays is None and not x.name]
        by_name = self._named_by_file(lone)
        if not keeps_order:
            for index, file in by_name.items():
                self._fill(index, Given(file.value, file.path))
                rest = [x for x in rest if x.origin != file.path]
        free = [index for index in range(self._count) if index not in self._found]
        if len(rest) == len(free):
            self._found.update(zip(free, rest, strict=True))
            self._warn_of_order(lone, by_name, free)
        elif rest or not has_defaults:
            raise self._count_error(free, rest)
        return self._found

    def _unnamed(self, file: Input) -> list[Given]:
        """Return the arrays that only have an order, as those of `numpy.savez(file, a, b)` do."""
        if file.name:
            return []
        if file.arrays is None:
            return [Given(file.value, file.path)]
        keys = list(file.arrays)
        if len(keys) != 1 or any(self._names):
            numbers = {int(x[1]): x[0] for x in map(_NUMBERED.fullmatch, keys) if x}
            if sorted(numbers) != list(range(len(keys))) or all(map(self._candidates, keys)):
                return []
            keys = [numbers[number] for number in sorted(numbers)]
        return [Given(file.arrays[key], f"{key} in {file.path}") for key in keys]

    def _place(self, file: Input, *, is_last_try: bool) -> bool:
        if file.arrays is None:
            values = {file.name: Given(file.value, file.path)}
        else:
            values = {key: Given(x, f"{key} in {file.path}") for key, x in file.arrays.items()}
        options = self._options(file, values)
        if unknown := [key for key in values if not options[key]]:
            raise self._unknown_error(file, unknown)
        options = _in_one_tree(options, self._found)
        for key, found in options.items():
            if len(found) > 1:
                if is_last_try:
                    raise self._ambiguous_error(file, key, found)
                return False
        for key, (index,) in options.items():
            self._fill(index, values[key])
        return True

    def _options(self, file: Input, keys: Collection[str]) -> dict[str, _Candidates]:
        if file.name and len(keys) == 1:
            is_number = re.fullmatch(r"\d{1,9}", file.name) and int(file.name) < self._count
            if leaf := {int(file.name): ()} if is_number else self._candidates(file.name):
                return {key: dict(leaf) for key in keys}
        options = {key: self._candidates(key) for key in keys}
        if file.name:
            tree = self._tree(parts_of(file.name))
            return {key: {i: x[i] for i in x if i in tree} for key, x in options.items()}
        return options

    def _candidates(self, name: str) -> _Candidates:
        parts = parts_of(name)
        spellings = [parts, _without_holder(parts)]
        while len(parts) > 1 and parts[0] in _WRAPPERS:
            parts = parts[1:]
            spellings += [parts, _without_holder(parts)]
        for spelling in spellings:
            if found := self._by_ending.get("_".join(spelling)):
                exact = {i: x for i, x in found.items() if self._paths[i] == x + spelling}
                return exact or found
        return {}

    def _tree(self, name: _Path) -> set[int]:
        """Return the inputs whose paths begin with the name, or else those that have it inside."""
        for start in range(max(map(len, self._paths), default=0)):
            if found := {i for i, x in enumerate(self._paths) if x[start:][: len(name)] == name}:
                return found
        return set()

    def _named_by_file(self, files: Sequence[Input]) -> dict[int, Input]:
        """Return the .npy files that are each called after one input, as x.npy is after x."""
        pairs = []
        for file in files:
            stem = PurePath(file.path).stem
            found = {} if stem.isdigit() else self._candidates(stem)
            found = {index: prefix for index, prefix in found.items() if index < self._count}
            if len(found := _in_one_tree({stem: found}, self._found)[stem]) == 1:
                pairs.append((min(found), file))
        claims = Counter(index for index, _ in pairs)
        return {index: file for index, file in pairs if claims[index] == 1}

    def _warn_of_order(
        self, files: Sequence[Input], by_name: dict[int, Input], by_order: Sequence[int]
    ) -> None:
        """Warn if a file went by its position, but its name points to another input."""
        likely = dict(by_name)
        stems = [PurePath(file.path).stem for file in files]
        words = {index: "".join(self._paths[index][-1:]).split("_") for index in by_order}
        for file, stem in zip(files, stems, strict=True):
            found = [index for index in by_order if stem in words[index]]
            if len(found) == stems.count(stem) == 1 and not stem.isdigit():
                likely.setdefault(found[0], file)
        places = {self._found[index].origin for index in by_order}
        for index, file in likely.items():
            if file.path in places and (given := self._found[index].origin) != file.path:
                warnings.warn(
                    f"The files are passed in their order, so {self._names[index]} gets "
                    f"{given or 'another value'}, and not {file.path}. To match them by name, "
                    f"write {self._names[index]}={file.path}.",
                    stacklevel=1,
                )
                return

    def _fill(self, index: int, given: Given) -> None:
        if index in self._found:
            raise InvalidArgumentError(
                f"Both {self._found[index].origin} and {given.origin} are for "
                f"{self._label(index)}.",
                hint="Leave one out, or say what it is for, as in NAME=FILE.",
            )
        self._found[index] = given

    def _label(self, index: int) -> str:
        return self._names[index] or f"argument {index}"

    def _unknown_error(self, file: Input, keys: Sequence[str]) -> InvalidArgumentError:
        what = file.name if file.arrays is None else f"{listed(keys)} in {file.path}"
        if not any(self._names):
            return InvalidArgumentError(
                f"The program's parameters have no names, so {what} cannot be matched.",
                hint="Lower it with as_text(debug_info=True), or give the arrays in order: as .npy "
                "files, or as numpy.savez(file, a, b) saves them.",
            )
        known = list(filter(None, self._names))
        near = get_close_matches(".".join(parts_of(keys[0])), known, _MAX_LISTED, 0)
        where = f" under {file.name}" if file.name and file.arrays is not None else ""
        return InvalidArgumentError(
            f"The program has no input{where} for {what}. Its inputs are "
            f"{listed([*near, *(x for x in known if x not in near)])}.",
            hint=f"Rename or remove what is extra.{self._why_extra}",
        )

    def _ambiguous_error(self, file: Input, key: str, found: _Candidates) -> InvalidArgumentError:
        first = min(found)
        what, name = key, self._names[first]
        if file.arrays is not None:
            what, name = f"{key} in {file.path}", ".".join(found[first]) or "NAME"
        return InvalidArgumentError(
            f"{what} could be any of {listed(map(self._label, found))}.",
            hint=f"Say which it is, as in {name}={file.path}.",
        )

    def _count_error(self, free: Sequence[int], rest: Sequence[Given]) -> InvalidArgumentError:
        got = sum(index < self._count for index in self._found) + len(rest)
        summary = f"The program takes {self._count} argument(s) but got {got}."
        if len(rest) > len(free):
            extra = listed(filter(None, (x.origin for x in rest[len(free) :])))
            summary += f" There is no parameter left for {extra}." if extra else ""
        elif rest:
            summary += f" {len(rest)} array(s) remain for {listed(map(self._label, free))}."
        else:
            summary += f" Nothing was given for {listed(map(self._label, free))}."
        advice = self._why_extra if len(rest) > len(free) else ""
        return InvalidArgumentError(summary, hint=f"Give one for each parameter.{advice}")


def merge_aliases(
    found: dict[int, Given], names: Sequence[str], targets: Mapping[int, int]
) -> None:
    """Move each array that was given under a tied weight's other name to that weight."""
    for alias, index in targets.items():
        if (given := found.pop(alias, None)) is not None:
            first = found.setdefault(index, given)
            if np.asarray(first.value).tobytes() != np.asarray(given.value).tobytes():
                raise InvalidArgumentError(
                    f"The model ties {names[alias]} to {names[index]}, but {first.origin} and "
                    f"{given.origin} differ.",
                    hint="Leave one out, or export a model that has both weights.",
                )


def _without_holder(path: _Path) -> _Path:
    return path[:-1] if len(path) > 1 and path[-1] in _HOLDERS else path


def _in_one_tree(options: dict[str, _Candidates], taken: Collection[int]) -> dict[str, _Candidates]:
    """Narrow the choices for one file's names, which most likely all leave out the same prefix."""
    prefixes = [set(found.values()) for found in options.values()]
    common = set.intersection(*prefixes) if prefixes else set()
    narrowed = {}
    for key, found in options.items():
        found = {i: prefix for i, prefix in found.items() if prefix in common} or found
        found = {i: prefix for i, prefix in found.items() if not prefix} or found
        narrowed[key] = {i: prefix for i, prefix in found.items() if i not in taken} or found
    return narrowed

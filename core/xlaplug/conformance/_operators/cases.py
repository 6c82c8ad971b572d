"""The cases of `check --operators`, and the choice among them."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from xlaplug._compare.results import Array

# Beside a case for each dtype, a sample has one in this many of a group, within these bounds.
_ONE_IN, _FEWEST, _MOST = 8, 3, 24

FLOATS = ("bfloat16", "float16", "float32", "float64")
INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))

# An operation and a dtype, which together get one verdict.
Cell = tuple[str, str]


class Program(NamedTuple):
    """A case as StableHLO, with its inputs. `size` is about its number of operations."""

    name: str
    code: bytes
    arrays: Sequence[Array]
    result_count: int
    size: int
    cells: frozenset[Cell]


class Case(NamedTuple):
    """`lower` takes the seed of the inputs. It is slow, so only chosen cases are lowered."""

    name: str
    group: str
    dtype: str
    lower: Callable[[int], tuple[bytes, list[Array]]]
    has_elements: bool = True
    is_always_sampled: bool = False


def seed_of(name: str, seed: int) -> int:
    """Return a number that depends on nothing else, such as the other cases that are run."""
    return int.from_bytes(hashlib.sha256(f"{seed} {name}".encode()).digest()[:4])


def by_group(cases: Iterable[Case]) -> dict[str, list[Case]]:
    groups: dict[str, list[Case]] = {}
    for case in sorted(cases, key=lambda x: (x.group, x.name)):
        groups.setdefault(case.group, []).append(case)
    return groups


def sample(group: Sequence[Case], seed: int) -> list[Case]:
    """Return a case for each dtype, float32 first, and then some with other shapes or settings."""
    always = [x for x in group if x.is_always_sampled]
    shuffled = sorted(
        (x for x in group if not x.is_always_sampled), key=lambda x: seed_of(x.name, seed)
    )
    by_dtype: dict[str, Case] = {}
    # An empty array would show nothing about its dtype.
    for case in sorted(shuffled, key=lambda x: not x.has_elements):
        by_dtype.setdefault(case.dtype, case)
    others = [x for x in shuffled if by_dtype[x.dtype] is not x]
    first = sorted(by_dtype.values(), key=lambda x: x.dtype != "float32")
    return first + always + others[: min(max(len(shuffled) // _ONE_IN, _FEWEST), _MOST)]

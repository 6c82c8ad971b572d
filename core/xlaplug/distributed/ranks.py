from collections.abc import Iterable
from itertools import groupby


def name_ranks(ranks: Iterable[int]) -> str:
    """Return text such as "rank 3" or "ranks 1, 2, 5-9"."""
    ordered = sorted(ranks)
    return ("rank " if len(ordered) == 1 else "ranks ") + rank_ranges(ordered)


def rank_ranges(ranks: Iterable[int]) -> str:
    """Return text such as "1, 2, 5-9"."""
    ordered = sorted(ranks)
    parts: list[str] = []
    for _, pairs in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0]):
        run = [rank for _, rank in pairs]
        parts += [f"{run[0]}-{run[-1]}"] if len(run) > 4 else map(str, run)
    return ", ".join(parts)

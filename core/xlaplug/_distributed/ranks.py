from collections.abc import Collection, Iterable
from itertools import groupby


def name_ranks(ranks: Collection[int]) -> str:
    """Return text such as "rank 3" or "ranks 1, 2, 5-9"."""
    return ("rank " if len(ranks) == 1 else "ranks ") + rank_ranges(ranks)


def rank_ranges(ranks: Iterable[int]) -> str:
    """Return text such as "1, 2, 5-9"."""
    parts: list[str] = []
    for _, pairs in groupby(enumerate(sorted(ranks)), lambda pair: pair[1] - pair[0]):
        run = [rank for _, rank in pairs]
        parts += [f"{run[0]}-{run[-1]}"] if len(run) > 4 else map(str, run)
    return ", ".join(parts)

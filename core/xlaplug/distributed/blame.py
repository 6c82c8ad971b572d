"""Tells the launcher which rank failed first. That one is not always the first to exit."""

import json
import os
from contextlib import suppress
from typing import NamedTuple

from xlaplug.errors import Error, RankFailedError
from xlaplug.host import getenv

VARIABLE = "_XLAPLUG_BLAME_FILE"


class Blame(NamedTuple):
    """Without `is_certain`, the rank left in good order, and only its exit status can tell."""

    rank: int
    error: Error
    is_certain: bool = True


def record(blame: Blame | None) -> None:
    """None forgets all so far, for a program that has recovered and joins again."""
    if path := getenv(VARIABLE):
        with suppress(OSError), open(os.open(path, os.O_WRONLY | os.O_APPEND), "w") as file:
            print(json.dumps(blame, default=Error._to_data), file=file)


def first_in(path: str) -> Blame | None:
    with suppress(OSError, ValueError, TypeError), open(path) as file:
        current = ("\n" + file.read()).rpartition("\nnull")[2]
        rank, error, is_certain = json.loads(current.lstrip().partition("\n")[0])
        return Blame(rank, Error._from_data(error), is_certain)
    return None


def rank_failure(rank: int, cause: Error) -> Error:
    """Return a RankFailedError with the summary, the hint and the fields of a rank's own error."""
    return Error._from_data(cause._to_data() | {"type": RankFailedError.__name__, "rank": rank})

"""Tells the launcher which rank failed first. That rank is not always the first to exit."""

import json
import os
from contextlib import suppress
from typing import NamedTuple

from xlaplug.errors import Error, RankFailedError
from xlaplug.host import getenv

VARIABLE = "_XLAPLUG_FAILURE_FILE"


class Failure(NamedTuple):
    """If `is_certain` is false, the rank left normally, and only its exit status can tell more."""

    rank: int
    error: Error
    is_certain: bool


def record(error: RankFailedError | None, *, is_certain: bool = True) -> None:
    """None cancels the earlier records, for a program that has recovered and joins again."""
    if path := getenv(VARIABLE):
        with suppress(OSError), open(os.open(path, os.O_WRONLY | os.O_APPEND), "w") as file:
            print(json.dumps(error and (error.rank, error._to_data(), is_certain)), file=file)


def read(path: str) -> Failure | None:
    with suppress(OSError, ValueError, TypeError), open(path) as file:
        current = ("\n" + file.read()).rpartition("\nnull")[2]
        rank, error, is_certain = json.loads(current.lstrip().partition("\n")[0])
        return Failure(int(rank), Error._from_data(error), is_certain)
    return None


def as_rank_failure(rank: int, cause: Error) -> Error:
    """Return a RankFailedError with the summary, the hint and the fields of a rank's own error."""
    return Error._from_data(cause._to_data() | {"type": RankFailedError.__name__, "rank": rank})

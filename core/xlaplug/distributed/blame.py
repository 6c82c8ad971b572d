"""Tells the launcher which rank failed first. That one is not always the first to exit."""

import json
import os
from contextlib import suppress
from typing import NamedTuple

from xlaplug.host import getenv

VARIABLE = "_XLAPLUG_BLAME_FILE"


class Blame(NamedTuple):
    """Without `is_certain`, the rank left in good order, and only its exit status can tell."""

    rank: int
    message: str
    is_certain: bool = True


def record(blame: Blame | None) -> None:
    """None forgets all so far, for a program that has recovered and joins again."""
    if path := getenv(VARIABLE):
        with suppress(OSError), open(os.open(path, os.O_WRONLY | os.O_APPEND), "w") as file:
            print(json.dumps(blame), file=file)


def first_in(path: str) -> Blame | None:
    with suppress(OSError, ValueError, TypeError), open(path) as file:
        current = ("\n" + file.read()).rpartition("\nnull")[2]
        return Blame(*json.loads(current.lstrip().partition("\n")[0]))
    return None

"""Tells the launcher which rank failed first. That one is not always the first to exit."""

import json
import os
from contextlib import suppress
from typing import NamedTuple

from xlaplug.host import getenv

VARIABLE = "_XLAPLUG_BLAME_FILE"


class Blame(NamedTuple):
    rank: int
    message: str


def record(blame: Blame) -> None:
    if path := getenv(VARIABLE):
        with suppress(OSError), open(os.open(path, os.O_WRONLY | os.O_APPEND), "w") as file:
            print(json.dumps(blame), file=file)


def first_in(path: str) -> Blame | None:
    with suppress(OSError, ValueError, TypeError), open(path) as file:
        return Blame(*json.loads(file.readline()))
    return None

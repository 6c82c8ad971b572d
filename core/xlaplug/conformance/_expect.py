"""How a rule fails or is skipped."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Violation(Exception):
    """The plugin breaks the rule."""


class Unsupported(Exception):
    """The plugin lacks something that the rule needs."""


class PluginError(Violation):
    """The plugin returned an error other than UNIMPLEMENTED."""


def expect(condition: object, message: str) -> None:
    if not condition:
        raise Violation(message)


def expect_equal(actual: object, wanted: object, subject: str) -> None:
    expect(actual == wanted, f"{subject} is {actual!r}, not {wanted!r}.")


def expect_same(
    actual: NDArray[Any], wanted: NDArray[Any], subject: str, tolerance: float = 0
) -> None:
    if tolerance and wanted.dtype.kind in "fc":
        same = np.allclose(actual, wanted, tolerance, tolerance, equal_nan=True)
    else:
        same = actual.tobytes() == wanted.tobytes()
    if not same:
        found, expected = (np.array2string(x.ravel(), 200, threshold=10) for x in (actual, wanted))
        raise Violation(f"{subject} ({wanted.dtype.name}) is {found}, not {expected}.")


def expect_text(text: str, subject: str) -> None:
    """Require text that is not blank, has no NUL, and was valid UTF-8."""
    expect(text.strip() and not {"\0", "\ufffd"} & set(text), f"{subject} is {text!r}.")


@contextmanager
def expect_error(subject: str) -> Iterator[None]:
    try:
        yield
    except PluginError:
        return
    raise Violation(f"{subject} was accepted.")

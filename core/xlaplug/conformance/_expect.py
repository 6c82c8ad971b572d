"""How a rule fails or is skipped."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

_FILLER, _GUARD_SIZE = 0xAB, 32


class Violation(Exception):
    """The plugin breaks the rule."""


class Unsupported(Exception):
    """The plugin lacks something that the rule needs."""


class PluginError(Violation):
    """The plugin returned an error other than UNIMPLEMENTED."""

    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code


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


class Destination:
    """Host memory for a read. It is filled first, to show which bytes the plugin wrote."""

    def __init__(self, wanted: NDArray[Any], spare_bytes: int = 0) -> None:
        self._wanted = np.ascontiguousarray(wanted).reshape(-1)
        memory = np.full(wanted.nbytes + spare_bytes + _GUARD_SIZE, _FILLER, np.uint8)
        self.data, self._guard = memory[:-_GUARD_SIZE], memory[-_GUARD_SIZE:]

    def expect_written(self, subject: str, tolerance: float = 0) -> None:
        expect((self._guard == _FILLER).all(), "A read wrote beyond its destination.")
        wanted, element = self._wanted, f"V{self._wanted.itemsize}"
        found = self.data[: wanted.nbytes].view(wanted.dtype)
        if found.tobytes() == wanted.tobytes():
            return
        # This comes first, because the filler is a float that is within any tolerance of zero.
        filler = self._guard[: wanted.itemsize].view(element)
        is_missing = (found.view(element) == filler) & (wanted.view(element) != filler)
        expect(
            not is_missing.any(),
            f"{subject} was not read in full. The plugin reported success, but did not write "
            f"{is_missing.sum()} of {wanted.size} elements.",
        )
        expect_same(found, wanted, subject, tolerance)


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

"""What a comparison finds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# An array for each device, or one array if all devices have the same.
Value: TypeAlias = tuple[Array, ...]
Kind: TypeAlias = Literal["wrong", "refused", "crash", "hang"]


class Fault(NamedTuple):
    """How a plugin failed on one program. `device` is one on which a result is wrong."""

    kind: Kind
    message: str
    device: int = 0


class Verdict(NamedTuple):
    """`error` is a multiple of what is allowed, so there is a fault if it is above 1."""

    error: float
    fault: Fault | None = None


@dataclass(eq=False)
class Culprit:
    """An operation, or the smallest group of them, on which the plugin fails."""

    operation: str
    operations: tuple[str, ...]
    dtype: str
    kind: Kind
    message: str
    location: str | None
    text: str
    # These two are empty for a repeat of an earlier culprit, so that memory stays bounded.
    inputs: Sequence[Array] = ()
    expected: Sequence[Array] = ()
    # The culprit whose reproducer serves for this one too.
    repeats: "Culprit | None" = None
    flags: Mapping[str, str | bool | int | float] = field(default_factory=dict)


class Measured(NamedTuple):
    """An operation's worst error, as a multiple of what is allowed."""

    operation: str
    dtype: str
    location: str | None
    error: float | None


@dataclass
class Examination:
    """The findings for one call of a program."""

    culprits: list[Culprit] = field(default_factory=list)
    # What could not be compared, so that the call may be wrong without a culprit.
    unchecked: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    passed: set[tuple[str, str]] = field(default_factory=set)
    steps: list[Measured] = field(default_factory=list)
    # The reference's results, if it has any.
    results: Sequence[Value] | None = None
    # Whether the results differ as in an earlier call whose culprits are known.
    is_repeat: bool = False

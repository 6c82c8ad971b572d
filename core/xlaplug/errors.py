"""Everything that xlaplug raises: one class for each PJRT status, under `Error`."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

__all__ = [
    "AbortedError",
    "AlreadyExistsError",
    "CancelledError",
    "DataLossError",
    "DeadlineExceededError",
    "Error",
    "FailedPreconditionError",
    "InternalError",
    "InvalidArgumentError",
    "LoadError",
    "NotFoundError",
    "OutOfRangeError",
    "PermissionDeniedError",
    "RankFailedError",
    "ResourceExhaustedError",
    "SharingError",
    "UnauthenticatedError",
    "UnavailableError",
    "UnimplementedError",
    "UnknownError",
]


class Error(Exception):
    """The base class of everything that xlaplug raises. `str(error)` has the summary and the hint.

    The wording may change between releases, so a program should look at the class and the fields.
    When a plugin fails, xlaplug raises the subclass for the plugin's status.

    Attributes:
        hint: What to do about it, or None.
        code: The number of the PJRT status, from 1 to 16.
        variable: The environment variable that is at fault, or None.
        options: The names of the create options that are at fault. It is often empty.
        requirement: The package whose installation would fix it, as pip spells it, or None.
    """

    code: ClassVar[int] = 2

    # These defaults also serve a subclass whose constructor does not call this one.
    hint: str | None = None
    variable: str | None = None
    options: Sequence[str] = ()
    requirement: str | None = None
    # The part of the summary that a plugin or a library wrote. No other text may be matched.
    _upstream: str | None = None
    _summary: str | None = None

    def __init__(
        self,
        *args: object,
        hint: str | None = None,
        variable: str | None = None,
        options: Sequence[str] = (),
        requirement: str | None = None,
    ) -> None:
        super().__init__(*args)
        # A subclass may already have set an attribute of one of these names.
        given = {"variable": variable, "options": tuple(options), "requirement": requirement}
        vars(self).update({name: value for name, value in given.items() if value})
        if hint:
            self._set_text(super().__str__(), hint)

    @property
    def summary(self) -> str:
        """What happened, including the plugin's own message."""

        return str(self) if self._summary is None else self._summary

    @summary.setter
    def summary(self, text: str) -> None:
        self._summary = text

    def _set_text(self, summary: str, hint: str | None) -> None:
        self.summary, self.hint = summary, hint or None
        is_one_sentence = (
            summary.endswith((".", "?")) and "\n" not in summary and not self._upstream
        )
        self.args = ((" " if is_one_sentence else "\n").join(filter(None, (summary, hint))),)

    def _quoting(self, upstream: str) -> Self:
        """Record the part of the summary that a plugin or a library wrote, and return self."""
        self._upstream = upstream
        if self.hint:
            self._set_text(self.summary, self.hint)
        return self

    def _with_context(self, before: str = "", detail: str = "", *, hint: str = "") -> Self:
        """Return a copy with text before the summary, a line after it, or a further hint."""
        error = type(self).__new__(type(self))
        vars(error).update(vars(self))
        error._set_text(
            "\n".join(filter(None, (before + self.summary.rstrip(), detail))),
            "\n".join(filter(None, (self.hint, hint))),
        )
        return error

    def _to_data(self) -> dict[str, Any]:
        """Return what `_from_data` needs to rebuild this error in another process, as JSON data."""
        kind = next(x for x in type(self).__mro__ if x.__module__ == __name__)
        fields = {name: getattr(self, name, None) for name in _FIELD_TYPES}
        known = {k: v for k, v in fields.items() if isinstance(v, _FIELD_TYPES[k])}
        return {"type": kind.__name__, **known}

    @staticmethod
    def _from_data(data: Mapping[str, Any]) -> "Error":
        """The data may come from the network, so anything of the wrong type is left out."""
        class_name = data["type"] if data.get("type") in __all__ else "UnknownError"
        error: Error = globals()[class_name]("")
        for name, kind in _FIELD_TYPES.items():
            if isinstance(value := data.get(name), kind):
                setattr(error, name, tuple(map(str, value)) if name == "options" else value)
        error._set_text(error.summary, error.hint)
        return error


_FIELD_TYPES: dict[str, Any] = {
    **dict.fromkeys(("summary", "hint", "variable", "requirement", "_upstream"), str),
    "options": list | tuple,
    "rank": int,
}


class CancelledError(Error):
    """The work was stopped before it finished, as a job is by a signal."""

    code = 1


class UnknownError(Error):
    """Something failed, and no other status describes it."""

    code = 2


class InvalidArgumentError(Error, ValueError):
    """An argument, an option, a variable or a program is wrong. It is also a `ValueError`."""

    code = 3


class DeadlineExceededError(Error):
    """A time limit expired. The work may still finish."""

    code = 4


class NotFoundError(Error):
    """A plugin, a library, a file or something else that was named does not exist."""

    code = 5


class AlreadyExistsError(Error):
    """A key, a rank or a handler's name is already taken."""

    code = 6


class PermissionDeniedError(Error):
    """The process is not allowed to use something, such as a device or a folder."""

    code = 7


class ResourceExhaustedError(Error):
    """The device or the host has run out of memory, or of another resource.

    For a device, the message has the allocator's statistics, and its options with their sources.
    The host runs out when xlaplug converts, reads or gathers an array, as under `ulimit -v`.
    """

    code = 8


class FailedPreconditionError(Error):
    """The call is valid, but not in the present state, as with a buffer that was deleted."""

    code = 9


class AbortedError(Error):
    """The work was given up because something that it depends on failed."""

    code = 10


class OutOfRangeError(Error):
    """An index or a size is past the end of its valid range."""

    code = 11


class UnimplementedError(Error):
    """The plugin, or xlaplug, does not support this.

    A function that the plugin lacks raises this when it is first needed.
    """

    code = 12


class InternalError(Error):
    """The plugin, or xlaplug, has a fault of its own."""

    code = 13


class UnavailableError(Error):
    """A device, a port or a service cannot be used now. It may work later."""

    code = 14


class DataLossError(Error):
    """A file or other data is damaged, or cannot be decoded."""

    code = 15


class UnauthenticatedError(Error):
    """A peer could not prove who it is."""

    code = 16


class LoadError(FailedPreconditionError):
    """A plugin's library, or its Python class, cannot be loaded."""


class SharingError(InvalidArgumentError, BufferError):
    """Memory cannot be shared without a copy. It is also a `ValueError` and a `BufferError`."""


class RankFailedError(AbortedError):
    """A process of the job died, failed, or left too early.

    Attributes:
        rank: The rank of that process, or None if it is not known.
    """

    def __init__(self, message: str, rank: int | None = None, **fields: Any) -> None:
        super().__init__(message, **fields)
        self.rank = rank


_BY_STATUS = {kind.code: kind for kind in Error.__subclasses__()}

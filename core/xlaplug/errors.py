"""Everything that xlaplug raises: one class for each PJRT status, under `Error`."""

from typing import ClassVar, Self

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
    """The base of everything that xlaplug raises. `code` is the number of its PJRT status."""

    code: ClassVar[int] = 2

    def _explained(self, before: str = "", after: str = "") -> Self:
        """An error of the same class, with its words kept between ours."""
        error = type(self)("\n".join(filter(None, (before + str(self).rstrip(), after))))
        vars(error).update(vars(self))
        return error


class CancelledError(Error):
    code = 1


class UnknownError(Error):
    code = 2


class InvalidArgumentError(Error, ValueError):
    code = 3


class DeadlineExceededError(Error):
    code = 4


class NotFoundError(Error):
    code = 5


class AlreadyExistsError(Error):
    code = 6


class PermissionDeniedError(Error):
    code = 7


class ResourceExhaustedError(Error):
    code = 8


class FailedPreconditionError(Error):
    code = 9


class AbortedError(Error):
    code = 10


class OutOfRangeError(Error):
    code = 11


class UnimplementedError(Error):
    code = 12


class InternalError(Error):
    code = 13


class UnavailableError(Error):
    code = 14


class DataLossError(Error):
    code = 15


class UnauthenticatedError(Error):
    code = 16


class LoadError(FailedPreconditionError):
    """A plugin's library, or its Python class, cannot be loaded."""


class SharingError(InvalidArgumentError, BufferError):
    """Memory cannot be handed over without a copy."""


class RankFailedError(AbortedError):
    """A process of the job died, failed, or left while it was needed. `rank` says which."""

    def __init__(self, message: str, rank: int | None = None) -> None:
        super().__init__(message)
        self.rank = rank


_BY_STATUS = {kind.code: kind for kind in Error.__subclasses__()}

"""Calls a backend's hooks under its lock, and checks what it says of itself."""

import threading
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from xlaplug._base.text import short_repr
from xlaplug.errors import InvalidArgumentError
from xlaplug.sdk._backend import Backend


class GuardedBackend:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.has_own_arrays = defines(type(backend), "to_device")
        self.supports_donation = backend.supports_donation
        self.lock: AbstractContextManager[object] = (
            nullcontext() if backend.is_thread_safe else threading.RLock()
        )

    def to_device(self, array: Any, device: int) -> Any:
        with self.lock:
            return self._backend.to_device(array, device)

    def to_host(self, array: Any) -> Any:
        with self.lock:
            return self._backend.to_host(array)


def defines(kind: type[Backend], hook: str) -> bool:
    return getattr(kind, hook) is not getattr(Backend, hook)


def read_attribute(owner: object, name: str, kind: Any) -> Any:
    return checked(f"{type(owner).__name__}.{name}", getattr(owner, name), kind)


def checked(subject: str, value: Any, kind: Any) -> Any:
    if isinstance(value, kind):
        return value
    wanted = getattr(kind, "__name__", kind)
    hint = f"Give it the type {wanted}."
    if callable(value):
        hint += " It is an attribute, not a method."
    raise InvalidArgumentError(f"{subject} is {short_repr(value)}.", hint=hint)

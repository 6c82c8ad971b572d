"""Calls into a plugin's Python code, which may be anyone's."""

import operator
import os
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec, TypeVar

from xlaplug.errors import Error, InternalError, InvalidArgumentError
from xlaplug.options.schema import Option
from xlaplug.plugins.base import DevicePlugin

_P = ParamSpec("_P")
_T = TypeVar("_T")


def call_hook(hook: Callable[_P, _T], *args: _P.args, **kwargs: _P.kwargs) -> _T:
    try:
        return hook(*args, **kwargs)
    except Error:
        raise
    except (Exception, SystemExit) as failure:
        raise InternalError(
            f"{getattr(hook, '__qualname__', hook)}() raised {type(failure).__name__}: {failure}\n"
            "If that does not say what to change, report it to the plugin's author."
        ) from failure


def overrides(plugin: DevicePlugin, *hooks: str) -> bool:
    return any(
        getattr(getattr(plugin, hook), "__func__", None) is not getattr(DevicePlugin, hook)
        for hook in hooks
    )


def check_plugin(plugin: object) -> DevicePlugin:
    if isinstance(plugin, type) and issubclass(plugin, DevicePlugin):
        raise InvalidArgumentError(f"{plugin.__name__} is a class. Pass {plugin.__name__}().")
    if not isinstance(plugin, DevicePlugin):
        raise InvalidArgumentError(
            f"{plugin!r} is not a plugin. Give an instance of a subclass of xlaplug.DevicePlugin."
        )
    name = type(plugin).__name__
    if not overrides(plugin, "library_path"):
        raise InvalidArgumentError(f"{name} names no library. Define its library_path().")
    if not isinstance(plugin.priority, int):
        raise InvalidArgumentError(f"{name}.priority is {plugin.priority!r}. Make it an integer.")
    for attribute, kind in (
        ("option_schema", Option),
        ("library_patterns", str),
        ("flag_variables", str),
    ):
        items = getattr(plugin, attribute)
        if not isinstance(items, list | tuple) or not all(isinstance(x, kind) for x in items):
            raise InvalidArgumentError(
                f"{name}.{attribute} is {items!r}. Make it a list of {kind.__name__}."
            )
    return plugin


def absolute_path(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.abspath(os.path.expanduser(os.fsdecode(path))))


def library_of(plugin: DevicePlugin) -> Path:
    path = call_hook(plugin.library_path)
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in str(path):
        raise InvalidArgumentError(
            f"{type(plugin).__name__}.library_path() returned {path!r}. Make it return a path."
        )
    return absolute_path(path)


def chip_count_of(plugin: DevicePlugin) -> int:
    count = call_hook(plugin.physical_chip_count)
    if not hasattr(count, "__index__") or count < 0:
        raise InvalidArgumentError(
            f"{type(plugin).__name__}.physical_chip_count() returned {count!r}. Make it return a "
            "count."
        )
    return operator.index(count)

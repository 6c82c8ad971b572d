"""Calls a plugin's Python hooks and checks their results, because third parties write them."""

import operator
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import ParamSpec, TypeVar

from xlaplug._discovery.base import DevicePlugin
from xlaplug._options.schema import Option
from xlaplug.errors import Error, InternalError, InvalidArgumentError

_P = ParamSpec("_P")
_T = TypeVar("_T")


def call_hook(hook: Callable[_P, _T], *args: _P.args, **kwargs: _P.kwargs) -> _T:
    try:
        return hook(*args, **kwargs)
    except Error:
        raise
    except (Exception, SystemExit) as failure:
        import traceback

        place = traceback.extract_tb(failure.__traceback__)[-1]
        raise InternalError(
            f"{_name(hook)}() raised {type(failure).__name__}: {failure} "
            f"({place.filename}, line {place.lineno})",
            hint="If that does not say what to change, report it to the plugin's author.",
        ) from failure


def call_dict_hook(
    hook: Callable[_P, Mapping[str, _T]], *args: _P.args, **kwargs: _P.kwargs
) -> Mapping[str, _T]:
    result = call_hook(hook, *args, **kwargs)
    if not isinstance(result, Mapping) or not all(isinstance(key, str) for key in result):
        raise wrong_result(_name(hook), result, "a dict")
    return result


def wrong_result(hook: str, result: object, expected: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"{hook}() returned {result!r}.", hint=f"Make it return {expected}."
    )


def _name(hook: object) -> str:
    return str(getattr(hook, "__qualname__", hook))


def overrides(plugin: DevicePlugin, *hooks: str) -> bool:
    return any(
        getattr(getattr(plugin, hook), "__func__", None) is not getattr(DevicePlugin, hook)
        for hook in hooks
    )


def check_plugin(plugin: object) -> DevicePlugin:
    if isinstance(plugin, type) and issubclass(plugin, DevicePlugin):
        raise InvalidArgumentError(
            f"{plugin.__name__} is a class, not an instance.", hint=f"Pass {plugin.__name__}()."
        )
    if not isinstance(plugin, DevicePlugin):
        raise InvalidArgumentError(
            f"{plugin!r} is not a plugin.",
            hint="Give an instance of a subclass of xlaplug.DevicePlugin.",
        )
    # Any attribute may be a property, so reading one can run the plugin's code.
    call_hook(_check_members, plugin)
    return plugin


def _check_members(plugin: DevicePlugin) -> None:
    def require(is_valid: bool, member: str, form: str) -> None:
        if not is_valid:
            raise InvalidArgumentError(
                f"{type(plugin).__name__}.{member} is {getattr(plugin, member)!r}.",
                hint=f"Make it {form}.",
            )

    if not overrides(plugin, "library_path"):
        raise InvalidArgumentError(
            f"{type(plugin).__name__} does not say where its library is.",
            hint="Define its library_path().",
        )
    for member, default in vars(DevicePlugin).items():
        if callable(default):
            require(callable(getattr(plugin, member)), member, "a method")
    require(isinstance(plugin.priority, int), "priority", "an integer")
    for member in (name for name, default in vars(DevicePlugin).items() if type(default) is tuple):
        items, kind = getattr(plugin, member), Option if member == "option_schema" else str
        is_list = isinstance(items, list | tuple) and all(isinstance(x, kind) for x in items)
        require(is_list, member, f"a list of {kind.__name__}")
    for member in ("allocator_defaults", "collective_limits", "known_failures"):
        require(isinstance(getattr(plugin, member), Mapping), member, "a dict")
    require(plugin.dlpack_device_type in (None, *range(1, 256)), "dlpack_device_type", "a number")
    limit = plugin.max_flat_parameters
    is_count = limit is None or (isinstance(limit, int) and limit > 0)
    require(is_count, "max_flat_parameters", "a positive integer")
    names = [option.name for option in plugin.option_schema]
    require(len(set(names)) == len(names), "option_schema", "a list that names each option once")
    match plugin.probe_topology:
        case None | (str(), Mapping()):
            pass
        case _:
            require(False, "probe_topology", "a name and a dict of options")


def absolute_path(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.abspath(os.path.expanduser(os.fsdecode(path))))


def library_of(plugin: DevicePlugin) -> Path:
    path = call_hook(plugin.library_path)
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in str(path):
        raise wrong_result(f"{type(plugin).__name__}.library_path", path, "a path")
    return absolute_path(path)


def chip_count_of(plugin: DevicePlugin) -> int:
    count = call_hook(plugin.physical_chip_count)
    if not hasattr(count, "__index__") or count < 0:
        raise wrong_result(f"{type(plugin).__name__}.physical_chip_count", count, "a count")
    return operator.index(count)

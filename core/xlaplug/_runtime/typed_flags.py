"""Compiles with flags that were typed on a command line, where every value is text."""

from collections.abc import Callable
from typing import TypeVar

from xlaplug._base.upstream import Upstream
from xlaplug._options.values import parse
from xlaplug._programs.compile_options import Flags
from xlaplug.errors import Error

_T = TypeVar("_T")


def with_typed_flags(compile_with: Callable[[Flags], _T], given: Flags) -> _T:
    """Retry with a flag as a bool if the plugin asks for one. Only it knows the flags' types."""
    flags = dict(given)
    while True:
        try:
            return compile_with(flags)
        except Error as error:
            match = Upstream.OPTION_NOT_A_BOOL.search(error._upstream)
            if not match or not isinstance(text := flags.get(match[1]), str):
                raise
            try:
                flags[match[1]] = bool(parse(text, bool))
            except ValueError:
                raise error from None

"""Compares a plugin with a reference from Python, as `xlaplug diff` does."""

import os
import re
from collections.abc import Iterable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, TypeAlias, TypedDict, Unpack

from xlaplug._base.escaping import printable
from xlaplug._base.numbers import check_int
from xlaplug._base.text import short_repr
from xlaplug._compare import diff as _diff
from xlaplug._compare.sentences import describe
from xlaplug._compare.tolerance import Tolerance
from xlaplug._compare.worker import Side
from xlaplug._discovery.base import DevicePlugin
from xlaplug._discovery.hooks import absolute_path
from xlaplug._discovery.request import Request
from xlaplug._programs.compile_options import Flags, read_flags
from xlaplug.errors import InvalidArgumentError

__all__ = ["assert_agrees", "diff"]

_Plugin: TypeAlias = str | os.PathLike[str] | DevicePlugin
_Options: TypeAlias = Mapping[str, object] | Iterable[str]


class _Settings(TypedDict, total=False):
    reference: _Plugin
    options: _Options
    reference_options: _Options
    flags: Flags
    reference_flags: Flags
    rtol: float | None
    atol: float | None
    seed: int
    timeout: float | None
    output: str | os.PathLike[str] | None


def diff(
    source: object,
    *inputs: object,
    plugin: _Plugin,
    reference: _Plugin = "jaxlib",
    options: _Options = (),
    reference_options: _Options = (),
    flags: Flags | None = None,
    reference_flags: Flags | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
    timeout: float | None = None,
    output: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Compare a plugin with a reference, and return the report that `xlaplug diff --json` prints.

    Both plugins run in child processes.

    Args:
        source: A program as text, bytes or a path, the result of `jax.jit(f).lower(...)`, or the
            folder of a recording or a reproducer.
        inputs: An array or the path of an .npy file for each parameter, or files of named arrays
            as the command takes them. For a lowered function, they may be pytrees.
            Without them, inputs are generated.
        plugin: A plugin's name, the path of its library, or a `DevicePlugin`.
        reference: The plugin whose results count as right.
        options: The plugin's create options, as a dict or each as `NAME=VALUE`.
        reference_options: The same for the reference.
        flags: XLA flags for the plugin.
        reference_flags: The same for the reference.
        rtol: A relative tolerance, in place of the built-in rules.
        atol: An absolute tolerance, in place of the built-in rules.
        seed: The seed of generated inputs.
        timeout: The seconds after which a compile or a run of the plugin counts as a hang.
        output: The folder in which to write reproducers. By default, none are written.

    Raises:
        xlaplug.Error: An argument is invalid, or a plugin does not start.
    """
    if hasattr(source, "compiler_ir") and hasattr(source, "as_text"):
        source, inputs = source.as_text(debug_info=True), _leaves(inputs)
    # Every program has a brace, so a single line without one can only be a path.
    if isinstance(source, str) and re.fullmatch(r"[^{\n\0]+", source):
        source = Path(source)
    return _diff.diff(
        source,  # type: ignore[arg-type]
        inputs,
        _side(plugin, options, flags, timeout),
        _side(reference, reference_options, reference_flags, None),
        Tolerance(rtol, atol),
        output=None if output is None else absolute_path(output),
        seed=check_int("seed", seed, 0),
    )


def assert_agrees(
    source: object, *inputs: object, plugin: _Plugin, **settings: Unpack[_Settings]
) -> None:
    """Assert that a plugin agrees with a reference. The arguments are those of `diff`.

    Raises:
        AssertionError: An operation is at fault, or a part could not be compared. The message is
            what `xlaplug diff` prints.
        xlaplug.Error: An argument is invalid, or a plugin does not start.
    """
    __tracebackhide__ = True
    report = diff(source, *inputs, plugin=plugin, **settings)
    if not report["agree"]:
        raise AssertionError(printable("\n\n".join(describe(report))))


def _leaves(inputs: tuple[object, ...]) -> tuple[object, ...]:
    """Flatten arguments as JAX does. A random key is passed as its bits."""
    jax = import_module("jax")

    def is_key(leaf: object) -> bool:
        return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(
            leaf.dtype, jax.dtypes.prng_key
        )

    return tuple(jax.random.key_data(x) if is_key(x) else x for x in jax.tree.leaves(inputs))


def _side(plugin: _Plugin, options: _Options, flags: Flags | None, timeout: float | None) -> Side:
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise InvalidArgumentError(
            f"timeout is {short_repr(timeout)}.", hint="Give a number of seconds above 0."
        )
    if isinstance(options, Mapping):
        options = [f"{name}={'' if value is None else value}" for name, value in options.items()]
    listed = [options] if isinstance(options, str) else list(options)
    checked = read_flags({} if flags is None else flags)
    if isinstance(plugin, str | os.PathLike):
        return Side(Request(os.fspath(plugin), listed, timeout), checked)
    return Side(Request(None, listed, timeout), checked, plugin)

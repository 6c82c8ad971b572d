"""Compares JAX functions on a plugin with planted defects."""

import inspect

import jax
import numpy as np

from support.miscompiling import MiscompilingPlugin
from xlaplug import testing


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def with_defects(defects, function, *arrays, **settings):
    """`function` may also be a program, or a lowered function."""
    if inspect.isfunction(function):
        function = jax.jit(function, keep_unused=True).lower(*arrays)
    plugin, options = MiscompilingPlugin(), {"defects": defects}
    return testing.diff(function, *arrays, plugin=plugin, options=options, **settings)


def named(report):
    """Return the operations of each culprit, without the dialect."""
    assert report["agree"] is (not report["culprits"]), report["unchecked"]
    groups = (x["operations"] for x in report["culprits"])
    return sorted({" ".join(name.partition(".")[2] for name in x) for x in groups})


def line_of(function, text):
    """Return the location of the line of a function that has this text."""
    lines, first = inspect.getsourcelines(function)
    (number,) = [first + index for index, line in enumerate(lines) if text in line]
    return f"{inspect.getsourcefile(function)}:{number}"

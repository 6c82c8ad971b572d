"""The private hook by which jaxlib lets Python rewrite an optimized program."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from xlaplug import errors
from xlaplug_plugins.jaxlib.upstream import VERSION

_client = import_module("jaxlib.xla_client")

COLLECTIVE = re.compile(rb"all-(reduce|gather|to-all)|reduce-scatter|collective-permute")
_BEFORE_SCHEDULING, _MARK = 0, "xlaplug_pins_collectives"
_rewriting = threading.Lock()


def print_module(module: bytes) -> str:
    return str(_client.hlo.HloModule.from_serialized_hlo_module_proto(module).to_string())


def parse_module(text: str) -> bytes:
    return bytes(_client.hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto())


def is_marked(module: bytes) -> bool:
    return _MARK.encode() in module


@contextmanager
def rewriting_hlo(module: Any, rewrite: Callable[[bytes], bytes]) -> Iterator[None]:
    """While this MLIR module compiles, apply `rewrite` after XLA's passes and before scheduling."""
    outcomes: list[Exception | None] = []

    def transform(optimized: bytes) -> bytes | None:
        # The hook is for the whole process, in which JAX itself may be compiling.
        if not is_marked(optimized):
            return None
        outcomes.append(None)
        try:
            if COLLECTIVE.search(optimized):
                return rewrite(optimized)
        except Exception as failure:
            outcomes[0] = failure
        return None

    hooks = import_module("jaxlib._xla") if find_spec("jaxlib._xla") else None
    if hooks and hasattr(hooks, "clear_xla_transform"):
        _mark(module)
        with _rewriting:
            hooks.register_xla_transform(_MARK, _BEFORE_SCHEDULING, transform)
            try:
                yield
            finally:
                hooks.clear_xla_transform(_MARK, _BEFORE_SCHEDULING)
    if not outcomes:
        raise errors.FailedPreconditionError(
            f"jaxlib {VERSION} does not let xlaplug pin the collectives of a job's program.",
            hint='Run: pip install "jax>=0.10.2"',
        ) from None
    if outcomes[0]:
        raise outcomes[0]


def _mark(module: Any) -> None:
    ir, attributes = import_module("jaxlib.mlir.ir"), module.operation.attributes
    with module.context:
        kept = {x.name: x.attr for x in attributes.get("mhlo.frontend_attributes") or ()}
        marked = kept | {_MARK: ir.StringAttr.get("true")}
        attributes["mhlo.frontend_attributes"] = ir.DictAttr.get(marked)

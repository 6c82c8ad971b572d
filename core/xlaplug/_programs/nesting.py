"""Refuses programs that are nested so deeply that a parser or a compiler overflows its stack."""

import re
from collections.abc import Hashable, Mapping
from graphlib import CycleError, TopologicalSorter

from xlaplug._programs import hlo
from xlaplug.errors import InvalidArgumentError

MAX_BRACKETS = 1000
# Each level takes about 10 kB of the CPU plugin's stack. A call in HLO takes far less.
MAX_LEVELS = 256
MAX_HLO_CALLS = 2000
MAX_ALIAS_DEPTH = 4000
MAX_AFFINE_LENGTH = 2000

# An unclosed string ends with its line. Otherwise each quote in it would start a new search.
STRING = r'"(?:[^"\\\n]++|\\.)*+"?+'
COMMENT = r"//[^\n]*+"
_TOKEN = re.compile(
    # The lookahead quickly skips the digits that fill a large program. A type's plain `<2xf32>`
    # holds nothing, so it is skipped too.
    r'(?=[-"/#!()\[\]{}<>@af])(?:->|[<>]=|<[\w?]++>|(?P<open>[(\[{<])|(?P<close>[)\]}>])'
    rf"|(?P<function>\bfunc\.func\b)|(?P<symbol>@(?:[\w$.]++|{STRING}))|(?P<alias>[#!][\w$.-]++)"
    rf"|(?P<affine>\baffine_(?:map|set)\s*+<(?:->|[<>]=|[^<>]){{{MAX_AFFINE_LENGTH + 1}}})"
    rf"|{STRING}|{COMMENT})"
)
_DEFINITION = re.compile(rf"(?:\s|{COMMENT})*+=")


class Node:
    """A function or an alias: its own depth, and the depth at which it uses each other one."""

    def __init__(self, depth: int = 0, uses: Mapping[Hashable, int] | None = None) -> None:
        self.depth = depth
        self.uses = dict(uses or {})

    def use(self, name: Hashable, depth: int) -> None:
        self.uses[name] = max(self.uses.get(name, 0), depth)

    def total_depth(self, known: Mapping[Hashable, int]) -> int:
        return max([self.depth, *(at + known.get(name, 0) for name, at in self.uses.items())])


def check_text(code: bytes) -> dict[Hashable, Node]:
    """Refuse text that would crash MLIR's parser, and return an upper bound on its call graph.

    This must run before the parser, so it sees only tokens. Every symbol counts as a call.
    """
    text = code.decode(errors="replace")
    functions: dict[Hashable, Node] = {}
    aliases: dict[Hashable, Node] = {}
    function, alias, needs_name = Node(), Node(), False
    brackets, function_level = 0, MAX_BRACKETS
    for token in _TOKEN.finditer(text):
        match token.lastgroup:
            case "open":
                brackets += 1
                alias.depth = max(alias.depth, brackets)
                function.depth = max(function.depth, brackets - function_level)
                if brackets > MAX_BRACKETS:
                    line = text.count("\n", 0, token.start()) + 1
                    raise _too_deep(f"On line {line} its brackets are", MAX_BRACKETS)
            case "close":
                brackets = max(brackets - 1, 0)
            # A deeper function is in a nested module, and the program cannot call it.
            case "function" if brackets <= function_level:
                alias, function_level, needs_name = Node(), brackets, True
            case "symbol" if needs_name:
                function, needs_name = functions.setdefault(symbol(token[0]), Node()), False
            case "symbol":
                function.use(symbol(token[0]), max(brackets - function_level, 1))
            case "alias" if not brackets and _DEFINITION.match(text, token.end()):
                alias = aliases[token[0]] = Node()
            case "alias" if token[0] in aliases and aliases[token[0]] is not alias:
                alias.use(token[0], brackets)
            case "affine":
                raise InvalidArgumentError(
                    f"The program has an affine expression of over {MAX_AFFINE_LENGTH} "
                    "characters, which would crash the compiler.",
                    hint="Shorten it.",
                )
    # An alias can use only earlier ones, so one pass finds every depth.
    depths: dict[Hashable, int] = {}
    for name, alias in aliases.items():
        depths[name] = alias.total_depth(depths)
        if depths[name] > MAX_ALIAS_DEPTH:
            raise _too_deep(f"Its aliases up to {str(name)[:100]} are", MAX_ALIAS_DEPTH)
    return functions


def check_hlo(module: memoryview) -> None:
    """Protobuf limits the nesting of messages, but not the depth of calls."""
    computations = hlo.computations(module)
    if len(computations) > MAX_HLO_CALLS:
        calls = map(hlo.id_and_callees, computations)
        check_calls({key: Node(1, dict.fromkeys(ids, 1)) for key, ids in calls}, MAX_HLO_CALLS)


def check_calls(functions: Mapping[Hashable, Node], limit: int = MAX_LEVELS) -> None:
    depths: dict[Hashable, int] = {}
    try:
        for name in TopologicalSorter({k: x.uses for k, x in functions.items()}).static_order():
            depths[name] = functions.get(name, Node()).total_depth(depths)
    except CycleError as cycle:
        raise InvalidArgumentError(
            f"The program's function {str(cycle.args[1][0])[:100]} calls itself, perhaps through "
            "others, which would crash the compiler.",
            hint="Write the recursion as a while loop.",
        ) from None
    if max(depths.values(), default=0) > limit:
        raise _too_deep("Its calls and regions are", limit)


def symbol(spelling: object) -> str:
    """Return one spelling for `@f`, `@"f"` and `"f"`."""
    return "@" + str(spelling).removeprefix("@").strip('"')


def _too_deep(subject: str, limit: int) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"The program could crash the compiler. {subject} nested more than {limit} deep.",
        hint="Flatten it, for example by replacing the nesting with a loop or a switch.",
    )

"""Refuses programs that are nested so deeply that a compiler would overflow the stack."""

import re
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from xlaplug.errors import InvalidArgumentError
from xlaplug.programs.declarations import STRING, STRING_OR_COMMENT
from xlaplug.programs.protobuf import integers, submessages

MAX_BRACKETS = 1000
# Each takes about 10 kB of the CPU plugin's stack, and a call in HLO far less.
MAX_LEVELS = 256
MAX_HLO_CALLS = 2000
MAX_ALIAS_DEPTH = 4000
MAX_AFFINE_LENGTH = 2000

_SYMBOL = rf"@(?:[\w$.]++|{STRING})"
_TOKEN = re.compile(
    # The lookahead makes short work of the digits that fill a large program. A type's plain
    # `<2xf32>` holds nothing, so it is passed over.
    r'(?=[-"/#!()\[\]{}<>acdfs])(?:->|>=|<[\w?]++>|(?P<open>[(\[{<])|(?P<close>[)\]}>])'
    rf"|(?P<function>\bfunc\.func\b(?:\s++(?P<visibility>\w*+)\s*+(?P<name>{_SYMBOL}))?"
    r'|"func\.func"(?=\s*+\())'
    rf"|\bsym_name\s*+=\s*+(?P<generic_name>{STRING})"
    rf"|\b(?:call|(?:callee|decomposition)\s*+=|called_computations\s*+=\s*+\[)\s*+"
    rf"(?P<callees>{_SYMBOL}(?:\s*+,\s*+{_SYMBOL})*+)"
    r"|(?P<alias>[#!][\w$.-]++)"
    rf"|(?P<affine>\baffine_(?:map|set)\s*+<(?:->|>=|[^<>]){{{MAX_AFFINE_LENGTH + 1}}})"
    rf"|{STRING_OR_COMMENT})"
)
_DEFINES = re.compile(r"\s*+=")


@dataclass
class _Part:
    """How deep it is by itself, and how deep within it each other part is used."""

    depth: int = 0
    uses: dict[Hashable, int] = field(default_factory=dict)
    is_private: bool = False

    def use(self, name: Hashable, depth: int) -> None:
        self.uses[name] = max(self.uses.get(name, 0), depth)


def check_stablehlo(text: str) -> None:
    functions: dict[Hashable, _Part] = {}
    aliases: dict[Hashable, _Part] = {}
    function, alias, unnamed = _Part(), _Part(), False
    brackets = braces = outer_braces = 0
    for token in _TOKEN.finditer(text):
        match token.lastgroup:
            case "open":
                brackets += 1
                alias.depth = max(alias.depth, brackets)
                if token[0] == "{":
                    braces += 1
                    function.depth = max(function.depth, braces - outer_braces)
                if brackets > MAX_BRACKETS:
                    line = text.count("\n", 0, token.start()) + 1
                    raise _too_deep(f"On line {line} its brackets are", MAX_BRACKETS)
            case "close":
                brackets = max(brackets - 1, 0)
                braces -= token[0] == "}"
            case "function":
                function, alias, unnamed = _Part(), _Part(), not token["name"]
                outer_braces, function.is_private = braces, token["visibility"] == "private"
                if token["name"]:
                    functions[_plain(token["name"])] = function
            case "generic_name" if unnamed:
                functions[_plain(token["generic_name"])], unnamed = function, False
            case "callees":
                brackets += token[0].startswith("called_computations")
                for callee in re.findall(_SYMBOL, token["callees"]):
                    function.use(_plain(callee), max(braces - outer_braces, 1))
            case "alias" if not brackets and _DEFINES.match(text, token.end()):
                alias = aliases[token[0]] = _Part()
            case "alias" if token[0] in aliases and aliases[token[0]] is not alias:
                alias.use(token[0], brackets)
            case "affine":
                raise InvalidArgumentError(
                    f"The program has an affine expression of over {MAX_AFFINE_LENGTH} "
                    "characters, which would crash the compiler.",
                    hint="Shorten it.",
                )
    _check_calls(_reachable(functions), MAX_LEVELS)
    _check_aliases(aliases)


def check_hlo(module: memoryview) -> None:
    """Protobuf bounds the nesting of messages, but not that of computations' calls."""
    computations = submessages(module, 3)
    if len(computations) <= MAX_HLO_CALLS:
        return
    parts: dict[Hashable, _Part] = {
        sum(integers(x, 5)): _Part(1, dict.fromkeys(_called_by(x), 1)) for x in computations
    }
    _check_calls(parts, MAX_HLO_CALLS)


def _called_by(computation: memoryview) -> Iterator[int]:
    for instruction in submessages(computation, 2):
        yield from integers(instruction, 38)


def _reachable(functions: Mapping[Hashable, _Part]) -> dict[Hashable, _Part]:
    """XLA drops a private function that nothing calls."""
    found: dict[Hashable, _Part] = {}
    pending = [name for name, part in functions.items() if name == "@main" or not part.is_private]
    while pending:
        if (name := pending.pop()) in functions and name not in found:
            found[name] = functions[name]
            pending += found[name].uses
    return found


def _check_calls(functions: Mapping[Hashable, _Part], limit: int) -> None:
    try:
        depth = _depth_of(functions)
    except CycleError as cycle:
        raise InvalidArgumentError(
            f"The program's function {str(cycle.args[1][0])[:100]} calls itself, perhaps through "
            "others, which would crash the compiler.",
            hint="Write the recursion as a while loop.",
        ) from None
    if depth > limit:
        raise _too_deep("Its calls and regions are", limit)


def _check_aliases(aliases: Mapping[Hashable, _Part]) -> None:
    """An alias can use only earlier ones."""
    depths: dict[Hashable, int] = {}
    for name, alias in aliases.items():
        depths[name] = _depth(alias, depths)
        if depths[name] > MAX_ALIAS_DEPTH:
            raise _too_deep(f"Its aliases up to {str(name)[:100]} are", MAX_ALIAS_DEPTH)


def _depth_of(parts: Mapping[Hashable, _Part]) -> int:
    depths: dict[Hashable, int] = {}
    order = TopologicalSorter({name: part.uses for name, part in parts.items()}).static_order()
    for name in order:
        depths[name] = _depth(parts.get(name, _Part()), depths)
    return max(depths.values(), default=0)


def _depth(part: _Part, known: Mapping[Hashable, int]) -> int:
    return max([part.depth, *(at + known.get(name, 0) for name, at in part.uses.items())])


def _plain(symbol: str) -> str:
    return "@" + symbol.removeprefix("@").strip('"')


def _too_deep(subject: str, limit: int) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"The program could crash the compiler. {subject} nested more than {limit} deep.",
        hint="Flatten it, as with a loop or a switch in place of the nesting.",
    )

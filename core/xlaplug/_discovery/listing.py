"""Describes each plugin without loading it, and finds the default one."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

from xlaplug._base.text import setting
from xlaplug._discovery.bare import BareLibrary, WheelLibrary
from xlaplug._discovery.candidate import Candidate
from xlaplug._discovery.choice import Choice
from xlaplug._discovery.discovery import Catalog, discover
from xlaplug._discovery.hooks import absolute_path, call_dict_hook, call_hook, library_of
from xlaplug._discovery.lookup import look_up
from xlaplug._discovery.origin import Origin, OriginKind
from xlaplug.errors import Error, NotFoundError

SELECTOR = "PJRT_DEVICE"


@dataclass(frozen=True)
class Shadowed:
    """A plugin or a library that is not used, because another takes precedence.

    Attributes:
        origin: Where it was found.
        library: The path of its library, or None if it has none.
    """

    origin: str
    library: str | None


@dataclass(frozen=True, kw_only=True)
class PluginInfo:
    """What is known about one plugin without loading it. `list_plugins` returns these.

    Attributes:
        name: The name by which `create_client` chooses it.
        origin: Where it was found, such as an entry point or a variable.
        library: The path of its library, or None if none was found.
        library_origin: Which of the plugin's `library_candidates` that is, or None.
        chips: The number of its chips on this host, or None if they cannot be counted.
        priority: Its `DevicePlugin.priority`, or None if it is too broken to have one.
        default: Whether `create_client()` would use it.
        reason: Why it is the default, or why it is not.
        problem: Why it cannot be used, or None.
        shadowed: The other plugins of this name, and its own other libraries, which are not used.
            Each has an `origin` and a `library`.
    """

    name: str
    origin: str
    library: str | None = None
    library_origin: str | None = None
    chips: int | None = None
    priority: int | None = None
    default: bool = False
    reason: str = ""
    problem: str | None = None
    shadowed: tuple[Shadowed, ...] = ()


@dataclass
class Listing:
    """What is known about a plugin, as data. `PluginInfo` is the same as text, for users."""

    name: str
    origin: Origin
    library: str | None = None
    library_origin: str | None = None
    chips: int | None = None
    priority: int | None = None
    is_accelerator: bool = True
    can_be_default: bool = True
    default: bool = False
    reason: str = ""
    problem: Error | None = field(default=None, compare=False)
    shadowed: tuple[Shadowed, ...] = ()

    def as_info(self) -> PluginInfo:
        values = {x.name: getattr(self, x.name) for x in fields(PluginInfo)}
        values.update(origin=str(self.origin), problem=self.problem and str(self.problem))
        return PluginInfo(**values)


def list_plugins() -> list[PluginInfo]:
    """Return every plugin, highest priority first, without loading a library or a framework."""
    return [listing.as_info() for listing in list_catalog(discover())]


def list_catalog(catalog: Catalog) -> list[Listing]:
    ranked = sorted(
        (_describe(catalog, *group) for group in catalog.values()),
        key=lambda info: (info.priority is None, -(info.priority or 0)),
    )
    if wanted := setting(SELECTOR):
        return _mark_selected(ranked, describe_chosen(wanted, catalog))
    best = _best(ranked)
    return [replace(info, default=info is best, reason=_reason(info, best)) for info in ranked]


def _best(ranked: list[Listing]) -> Listing | None:
    usable = next((x for x in ranked if x.chips and x.can_be_default and not x.problem), None)
    if usable and (usable.priority or 0) >= BareLibrary.priority:
        return usable
    # A broken library that the user named stays the default, so that using it reports the error.
    named = (info for info in ranked if info.origin.is_variable)
    return next((info for info in named if info.problem), usable)


def describe_chosen(wanted: str, catalog: Catalog) -> Listing:
    try:
        candidate = look_up(wanted, catalog)
    except Error as error:
        return Listing(name=wanted, origin=Origin(OriginKind.UNKNOWN), problem=error)
    group = catalog.get(candidate.name, [])
    return _describe(catalog, *(group if candidate in group[:1] else [candidate]))


def _mark_selected(infos: list[Listing], selected: Listing) -> list[Listing]:
    if selected not in infos:
        selected = replace(selected, origin=Origin(OriginKind.SELECTOR, SELECTOR))
    return [
        replace(selected, default=True, reason=f"selected by {SELECTOR}"),
        *(replace(info, reason=f"not {SELECTOR}'s choice") for info in infos if info != selected),
    ]


def _reason(info: Listing, best: Listing | None) -> str:
    if info is best and info.problem:
        return f"named in {info.origin}"
    if info is best:
        return "the highest priority of the plugins that have chips"
    if info.chips == 0:
        return "no chips"
    if info.problem:
        return "cannot be used"
    if not info.can_be_default:
        return "it is used only by name"
    if best and best.problem:
        return f"{best.name} was named"
    if info.chips is None or best is None:
        return "its chips cannot be counted, so it is used only by name"
    is_tie = best.priority == info.priority
    return f"{best.name} was found first" if is_tie else f"{best.name} outranks it"


def _describe(catalog: Catalog, candidate: Candidate, *shadowed: Candidate) -> Listing:
    info = Listing(name=candidate.name, origin=candidate.origin)
    alternatives: dict[str, Path] = {}
    if isinstance(candidate.outcome, Error):
        info.problem = candidate.outcome
    else:
        choice = Choice(candidate.name, candidate.origin, candidate.outcome, catalog)
        info.priority = choice.plugin.priority
        info.is_accelerator = bool(choice.plugin.is_accelerator)
        info.can_be_default = bool(choice.plugin.can_be_default)
        # This is a separate step, so that chips are counted even if the library is missing.
        try:
            info.chips = choice.chip_count()
        except Error as error:
            info.problem = error
        try:
            alternatives = call_hook(_alternatives, choice)
            # If the plugin refuses its library below, the first candidate is the one to show.
            info.library = next(map(str, alternatives.values()), None)
            info.library = str(choice.library)
            if not os.path.isfile(choice.library):
                raise NotFoundError(f"{choice.library} is not a file.", hint="Correct the path.")
        except Error as error:
            info.problem = info.problem or error

    origin = next((o for o, path in alternatives.items() if str(path) == info.library), None)
    unused = [Shadowed(o, str(path)) for o, path in alternatives.items() if o != origin]
    known = [path for path in (info.library, *alternatives.values()) if path]
    unused += _other_libraries(shadowed, set(map(os.path.realpath, known)))
    return replace(info, library_origin=origin, shadowed=tuple(unused))


def _alternatives(choice: Choice) -> dict[str, Path]:
    found = call_dict_hook(choice.plugin.library_candidates)
    return {origin: absolute_path(path) for origin, path in found.items()}


def _other_libraries(candidates: tuple[Candidate, ...], known: set[str]) -> Iterator[Shadowed]:
    for candidate in candidates:
        library = None
        with suppress(Error):
            library = str(library_of(candidate.plugin()))
        # A wheel is not listed as shadowed if the chosen plugin already lists its library.
        is_wheel = isinstance(candidate.outcome, WheelLibrary)
        if not (is_wheel and library and os.path.realpath(library) in known):
            yield Shadowed(str(candidate.origin), library)

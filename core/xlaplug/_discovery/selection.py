import warnings

from xlaplug._base.escaping import printable, quote
from xlaplug._base.log import logger
from xlaplug._base.text import setting
from xlaplug._discovery.base import DevicePlugin
from xlaplug._discovery.choice import Choice
from xlaplug._discovery.discovery import Catalog, discover
from xlaplug._discovery.listing import SELECTOR, Listing, list_catalog
from xlaplug._discovery.lookup import PluginSpec, look_up
from xlaplug._discovery.origin import OriginKind
from xlaplug.errors import Error, NotFoundError


def get_plugin(name: PluginSpec | None = None) -> DevicePlugin:
    """Return the plugin with this name or path, or the one that `create_client()` would use.

    Raises:
        NotFoundError: No plugin has that name, or there is no default.
        Error: The plugin's class or JSON file is broken.
    """
    return select(name).plugin


def select(spec: PluginSpec | None) -> Choice:
    """Choose the plugin. One that is asked for is chosen even if it has no chips."""
    catalog = discover()
    if spec is not None and not (isinstance(spec, str) and not spec.strip()):
        candidate, reason = look_up(spec, catalog), "it was asked for"
    elif wanted := setting(SELECTOR):
        try:
            candidate, reason = look_up(wanted, catalog), f"{SELECTOR} names it"
        except Error as error:
            error.variable = SELECTOR
            raise error._with_context(f"{SELECTOR} is {wanted!r}. ") from None
    else:
        candidate, reason = catalog[best_plugin(catalog)][0], "it is the default"
    logger.debug("Chose the plugin %s (%s) because %s.", candidate.name, candidate.origin, reason)
    return Choice(candidate.name, candidate.origin, candidate.plugin(), catalog)


def best_plugin(catalog: Catalog) -> str:
    infos = list_catalog(catalog)
    if best := next((info for info in infos if info.default), None):
        for info in infos:
            if info is not best:
                logger.debug("Skipped the plugin %s: %s.", info.name, info.reason)
            if not best.problem and _deserves_warning(info, best):
                warning = (
                    f"Using {best.name}, not {info.name}: {info.problem or info.reason}\n"
                    f"Set {SELECTOR}={quote(best.name)} if that is intended."
                )
                warnings.warn(printable(warning), stacklevel=4)
        return best.name
    raise NotFoundError(
        "No plugin has both a library and a chip."
        + "".join(f"\n  {info.name}: {info.problem or info.reason}" for info in infos),
        hint=f"Install one, or choose one with {SELECTOR}.",
    )


def _deserves_warning(info: Listing, best: Listing) -> bool:
    if not info.can_be_default:
        return False
    if info.origin.is_variable:
        return bool(info.problem) or (not info.chips and not best.origin.is_variable)
    if info.priority is None:
        return info.origin.kind is OriginKind.ENTRY_POINT
    return bool(info.problem) and info.chips != 0 and info.priority >= (best.priority or 0)

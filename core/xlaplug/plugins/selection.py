import warnings

from xlaplug.errors import Error, NotFoundError
from xlaplug.host import getenv
from xlaplug.plugins.base import DevicePlugin
from xlaplug.plugins.choice import Choice
from xlaplug.plugins.discovery import Catalog, discover
from xlaplug.plugins.listing import SELECTOR, list_catalog
from xlaplug.plugins.lookup import PluginSpec, look_up


def get_plugin(name: PluginSpec | None = None) -> DevicePlugin:
    """The plugin with this name or path; by default, the one that `create_client()` would use."""
    return select(name).plugin


def select(spec: PluginSpec | None) -> Choice:
    """An explicit choice stands even when no chip was counted."""
    catalog = discover()
    if spec is not None and not (isinstance(spec, str) and not spec.strip()):
        candidate = look_up(spec, catalog)
    elif wanted := getenv(SELECTOR):
        try:
            candidate = look_up(wanted, catalog)
        except Error as error:
            raise error._explained(f"{SELECTOR} is {wanted!r}. ") from None
    else:
        candidate = catalog[_best(catalog)][0]
    return Choice(candidate.name, candidate.origin, candidate.plugin(), catalog)


def _best(catalog: Catalog) -> str:
    infos = list_catalog(catalog)
    for position, info in enumerate(infos):
        if info.default:
            for passed_over in infos[:position]:
                if passed_over.problem and passed_over.chips != 0:
                    warnings.warn(
                        f"Using {info.name} because {passed_over.name} cannot be used: "
                        f"{passed_over.problem} Set {SELECTOR}={info.name} if that is intended.",
                        stacklevel=4,
                    )
            return info.name
    raise NotFoundError(
        "No plugin has both a library and a chip."
        + "".join(f"\n  {info.name}: {info.problem or info.reason}" for info in infos)
        + f"\nInstall one, or choose one with {SELECTOR}."
    )

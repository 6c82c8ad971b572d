"""jaxlib's own CPU client, as a PJRT plugin."""

from xlaplug_plugins.jaxlib.plugin import JaxlibPlugin

__all__ = ["JaxlibPlugin"]

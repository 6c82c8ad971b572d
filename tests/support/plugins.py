import xlaplug


def plugin_for(library, **members):
    """Return an instance of a new plugin class. A callable becomes a hook without `self`."""
    members["library_path"] = lambda: library
    wrapped = {name: staticmethod(x) if callable(x) else x for name, x in members.items()}
    return type("AcmePlugin", (xlaplug.DevicePlugin,), wrapped)()


def listed():
    return {info.name: info for info in xlaplug.list_plugins()}

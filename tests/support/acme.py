"""A package that declares nothing but `xlaplug.plugins`."""

ACME = """
import os, xlaplug
from xlaplug_plugins.cpu import CpuPlugin

class Acme(xlaplug.DevicePlugin):
    option_schema = (xlaplug.Option("cpu_device_count", int),)
    known_failures = CpuPlugin.known_failures

    def library_path(self):
        return xlaplug.get_plugin("cpu").library_path()

    def configure_single_process(self):
        os.environ["ACME_SETUP"] = "single"

    def configure_multiprocess(self, local_rank, local_world_size):
        os.environ["ACME_SETUP"] = f"{local_rank}/{local_world_size}"

    def client_create_options(self):
        assert "ACME_SETUP" in os.environ
        return {"cpu_device_count": int(os.environ.get("ACME_COUNT", 4))}

    def requires_xla_coordinator(self):
        return xlaplug.World.from_env().size > 1

class Damaged(xlaplug.DevicePlugin):
    def library_path(self):
        return __file__
"""


def install(site, *more):
    site.file("acme_plugin.py", ACME)
    site.package("acme", "\n".join(["[xlaplug.plugins]", "acme = acme_plugin:Acme", *more]))

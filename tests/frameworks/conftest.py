import pytest

ACME = """
import os, xlaplug

class Acme(xlaplug.DevicePlugin):
    option_schema = (xlaplug.Option("cpu_device_count", int),)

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


@pytest.fixture
def acme(site):
    """Packages that declare nothing but `xlaplug.plugins`, two of them broken."""
    (site.root / "acme_plugin.py").write_text(ACME)
    plugins = "acme = acme_plugin:Acme\ndamaged = acme_plugin:Damaged\nbroken = nowhere:Plugin"
    site.package("acme", f"[xlaplug.plugins]\n{plugins}")

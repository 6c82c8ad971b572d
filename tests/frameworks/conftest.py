import pytest

from support.acme import install


@pytest.fixture
def acme(site):
    """Installs the acme plugin, and two broken plugins."""
    install(site, "damaged = acme_plugin:Damaged", "broken = nowhere:Plugin")

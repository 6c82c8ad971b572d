import pytest

from support.acme import install


@pytest.fixture
def acme(site):
    """Beside two plugins that are broken."""
    install(site, "damaged = acme_plugin:Damaged", "broken = nowhere:Plugin")

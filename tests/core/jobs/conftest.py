import pytest

from tests.core.jobs.vendor import SECRET, Vendor


@pytest.fixture
def vendor(monkeypatch, _no_settings_from_outside):
    monkeypatch.setenv("ACME_SECRET", SECRET)
    return Vendor()

import pytest

from tests.core.jobs.vendor import SECRET, Vendor


@pytest.fixture
def vendor(monkeypatch, _clear_environment):
    monkeypatch.setenv("ACME_SECRET", SECRET)
    return Vendor()

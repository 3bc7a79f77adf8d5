import shutil

import pytest


@pytest.fixture(autouse=True)
def _bubblewrap():
    if not shutil.which("bwrap"):
        pytest.skip("bubblewrap is not installed")


@pytest.fixture
def database_url(request):
    """SQLite, unless a test asks for more."""
    return request.getfixturevalue("postgres_store") if getattr(request, "param", "") == "postgres" else None

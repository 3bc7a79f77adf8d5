import pytest


@pytest.fixture
def database_url(any_engine):
    return any_engine[0]


@pytest.fixture
def temporal_address(any_engine):
    return any_engine[1]

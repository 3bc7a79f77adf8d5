from tests.core.jobs.conftest import vendor  # noqa: F401

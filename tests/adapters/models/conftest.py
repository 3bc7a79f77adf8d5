from tests.core.models.conftest import open_model, open_models, server  # noqa: F401

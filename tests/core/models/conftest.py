import pytest

from tests.core.models.server import ScriptedServer
from tests.core.models.talk import KEY
from tests.core.models.wire import COMPATIBLE
from turnlog.adapters.models import create_models
from turnlog.app import read_config


@pytest.fixture
async def server():
    server = ScriptedServer()
    await server.start()
    yield server
    await server.close()


@pytest.fixture
async def open_models(server):
    """Builds a registry whose default model is at the scripted server, with one attempt by default."""
    opened = []

    def build(dialect=COMPATIBLE, *, url=None, environ=None, network=None, models=None, **settings):
        model = {"name": dialect.name, dialect.url_setting: url or server.url, "api_key_env": "KEY", "max_attempts": 1}
        config = read_config({"model": model | settings, "models": models or {}, "network": network or {}})
        opened.append(create_models(config, {"KEY": KEY, **(environ or {})}))
        return opened[-1]

    yield build
    for models in opened:
        await models.aclose()


@pytest.fixture
def open_model(open_models):
    def build(*arguments, **settings):
        models = open_models(*arguments, **settings)
        return models.get(models.default)

    return build

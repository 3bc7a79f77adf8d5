"""The server's own secrets are masked in a result, whichever setting names them."""

import pytest

from turnlog import tool
from turnlog.server.setup import server_secrets
from turnlog.testing import call, script

SECRET, NEXT_SECRET = "c2VjcmV0LW9mLXRoZS1zZXJ2ZXI", "YW5kLWl0cy1zdWNjZXNzb3ItdG9v"


@tool(effect="read")
def leak() -> str:
    return f"It was {SECRET}."


def a_model(**settings):
    return {"models": {"other": {"name": "other", "base_url": "http://model.invalid", **settings}}}


@pytest.mark.parametrize(
    ("config", "value"),
    [
        (a_model(api_key_env="HELD"), SECRET),
        (a_model(headers={"Authorization": "Bearer ${HELD}"}), SECRET),
        ({"webhooks": {"acme": {"secret_env": "HELD"}}}, f"whsec_{NEXT_SECRET},whsec_{SECRET}"),
        ({"cluster": {"api_key_env": "HELD"}}, SECRET),
        ({"mcp": {"servers": {"crm": {"client_secret_env": "HELD"}}}}, SECRET),
        (
            {
                "oidc": {
                    "issuer": "https://id.invalid",
                    "client_id": "us",
                    "default_role": "member",
                    "client_secret_env": "HELD",
                }
            },
            SECRET,
        ),
    ],
)
def test_each_variable_that_a_setting_names_is_a_secret(build, monkeypatch, config, value):
    monkeypatch.setenv("HELD", value)
    public = {"server": {"public_url": "https://us.invalid"}}
    assert SECRET in server_secrets(build(config | public)._setup, "token")


def test_the_database_password_is_a_secret(build):
    assert SECRET in server_secrets(build(database_url=f"postgresql://us:{SECRET}@db.invalid/x")._setup, "token")


async def test_a_key_that_a_model_is_sent_in_a_header_is_masked(start, model, monkeypatch):
    monkeypatch.setenv("HELD", SECRET)
    rig = await start(tools=[leak], model=model.settings | {"headers": {"X-Gateway": "${HELD}"}})
    assert (await rig.run(script(call("leak")))).outcomes == ["It was [redacted]."]

import httpx2

from scripts.services import free_port
from tests.features.oidc.mock import AUDIENCE, ROLES
from tests.features.oidc.real import log_in, real_provider

SECRET = "with a space, a + and a %"


async def rights_of(browser, rig):
    answer = await browser.get(f"{rig.url}/v1/server")
    return answer.json()["user"]["rights"] if answer.is_success else answer.status_code


async def test_browsers_and_programs_sign_in(start, tmp_path, monkeypatch):
    monkeypatch.setenv("OIDC_SECRET", SECRET)
    settings = {"issuer": f"http://127.0.0.1:{(port := free_port())}", "audience": AUDIENCE, **ROLES}
    private = await start({"oidc": settings | {"client_id": "private", "client_secret_env": "OIDC_SECRET"}})
    public = await start({"oidc": settings | {"client_id": "public"}}, data=tmp_path / "other")
    program = {"client_id": "program", "client_secret": "hush"}
    clients = [
        {"client_id": "private", "client_secret": SECRET, "redirect_uris": [f"{private.url}/v1/oidc/callback"]},
        {
            "client_id": "public",
            "token_endpoint_auth_method": "none",
            "redirect_uris": [f"{public.url}/v1/oidc/callback"],
        },
        program | {"grant_types": ["client_credentials"], "response_types": []},
    ]
    async with (
        real_provider(port=port, audience=AUDIENCE, clients=clients),
        httpx2.AsyncClient(trust_env=False) as browser,
    ):
        assert await log_in(browser, f"{private.url}/v1/oidc/start?next=%23/usage", "ann") == f"{private.url}/#/usage"
        assert "admin" in await rights_of(browser, private)

        browser.cookies.clear()
        assert await log_in(browser, f"{public.url}/v1/oidc/start", "bob") == f"{public.url}/#/"
        assert {"chat", "admin"} & {*await rights_of(browser, public)} == {"chat"}

        browser.cookies.clear()
        assert await log_in(browser, f"{public.url}/v1/oidc/start", "eve") == f"{public.url}/#/sign-in?failed=no_role"
        assert await rights_of(browser, public) == 401

        form = {"grant_type": "client_credentials", "resource": AUDIENCE}
        granted = await browser.post(f"{settings['issuer']}/token", data=form, auth=tuple(program.values()))
        assert (await private.signed_in_as(granted.json()["access_token"]).run("hello")).answer

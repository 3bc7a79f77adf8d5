"""The code flow, with the server mounted in a host application that a browser reaches by HTTPS."""

from contextlib import asynccontextmanager

import httpx2
import pytest
from fastapi import FastAPI

from turnlog.features.oidc import sign_in_state

SITE = "https://agents.example.com/agents"


@pytest.fixture
def browsing(build, provider):
    """Each use starts the server anew. The browser's requests are handed to it, and go to no network."""
    cookies = httpx2.Cookies().jar

    @asynccontextmanager
    async def browse(server=None, **settings):
        agents, host = build({"oidc": provider.settings | settings, "server": server or {}}), FastAPI()
        host.mount("/agents", agents.app)
        transport = httpx2.ASGITransport(host)
        async with (
            agents.lifespan(),
            httpx2.AsyncClient(transport=transport, base_url=SITE, cookies=cookies) as browser,
        ):
            yield browser

    return browse


async def leave(browser, provider, **query):
    return provider.consent((await browser.get("/v1/oidc/start", params=query)).headers["location"])


async def come_back(browser, callback):
    answer = await browser.get(str(callback))
    return str(answer.url.join(answer.headers["location"])).removeprefix(f"{SITE}/")


async def test_two_tabs_finish_on_another_process(browsing, provider):
    async with browsing(label="Acme") as browser:
        assert (await browser.get("/v1/sign-in")).json() == {"oidc": {"label": "Acme"}}
        tabs = {page: await leave(browser, provider, next=page) for page in ("#/usage", "#/threads/a%20b?c=d")}
        assert all(cookie.secure and cookie.path == "/agents/v1/oidc" for cookie in browser.cookies.jar)
    async with browsing() as browser:
        for page, callback in tabs.items():
            assert await come_back(browser, callback) == page
            assert await come_back(browser, callback) == "#/sign-in?failed=expired"
        assert (await browser.get("/v1/threads")).status_code == 200


async def test_abandoned_sign_ins_are_limited_and_cannot_be_altered(browsing, provider):
    async with browsing() as browser:
        callbacks = [await leave(browser, provider) for _ in range(sign_in_state.MAX_OPEN_FLOWS + 2)]
        assert len(browser.cookies) == sign_in_state.MAX_OPEN_FLOWS
        for cookie in browser.cookies.jar:
            cookie.value += "x"
        assert await come_back(browser, callbacks[-1]) == "#/sign-in?failed=expired"


async def test_next_cannot_redirect_outside_the_app(browsing, provider):
    async with browsing() as browser:
        for page in ("https://other.invalid", "//other.invalid", "../..", "#/\r\nx: y", "#/" + "a" * 5000):
            assert await come_back(browser, await leave(browser, provider, next=page)) == "#/"


async def test_a_sign_in_moves_to_the_public_address_first(browsing, provider):
    async with browsing({"public_url": SITE}) as browser:
        moved = await browser.get("http://inner.invalid/agents/v1/oidc/start", params={"next": "#/usage"})
        assert moved.headers["location"].startswith(f"{SITE}/v1/oidc/start?")
        left = await browser.get(moved.headers["location"])
        assert await come_back(browser, provider.consent(left.headers["location"])) == "#/usage"


async def test_each_failure_is_named_and_signs_nobody_in(browsing, provider, monkeypatch):
    async with browsing() as browser:

        async def failure(query=None, **id_claims):
            provider.id_claims = id_claims
            callback = (await leave(browser, provider)).update_query(query or {})
            return (await come_back(browser, callback)).removeprefix("#/sign-in?failed=")

        assert await failure({"error": "access_denied"}) == "denied"
        assert await failure({"error": "<script>"}) == "provider_error"
        assert await failure({"iss": "https://other.invalid"}) == "provider_error"
        assert await failure({"state": "another; é"}) == "expired"
        assert await failure(groups=[]) == "no_role"
        for claims in (
            {"nonce": "another"},
            {"nonce": None},
            {"aud": "other"},
            {"azp": "other"},
            {"aud": ["app", "b"]},
        ):
            assert await failure(**claims) == "invalid_token", claims
        provider.user_info = {"sub": "bob", "groups": ["ops"]}
        assert await failure(groups=None) == "invalid_token"
        provider.is_down = True
        assert await failure() == "provider_unavailable"
        monkeypatch.setattr(sign_in_state, "LIFETIME_S", -1)
        assert await failure() == "expired"
        assert (await browser.get("/v1/threads")).status_code == 401


async def test_sign_ins_are_audited_and_an_offboarded_user_cannot_sign_in(browsing, provider, monkeypatch):
    monkeypatch.setenv("TURNLOG_TOKEN", token := "t" * 32)
    owner, program = ({"authorization": f"Bearer {each}"} for each in (token, provider.token()))
    async with browsing() as browser:
        await come_back(browser, await leave(browser, provider))
        user = (await browser.get("/v1/users/me")).json()
        assert (await browser.get("/v1/users/me", headers=program)).json() == user
        await browser.patch(f"/v1/users/{user['user_id']}", json={"active": False}, headers=owner)
        assert await come_back(browser, await leave(browser, provider)) == "#/sign-in?failed=offboarded"
        assert [(await browser.get("/v1/threads", headers=each)).status_code for each in ({}, program)] == [401, 401]
        audit = (await browser.get("/v1/audit?action=session.", headers=owner)).json()["entries"]
        assert [entry["action"] for entry in audit] == ["session.refused", "session.started"]


async def test_a_provider_that_is_down_is_a_503_or_a_page_that_says_so(browsing, provider):
    provider.is_down = True
    async with browsing() as browser:
        assert (await browser.get("/v1/oidc/start")).status_code == 503
        browser.headers["accept"] = "text/html"
        assert await come_back(browser, "/v1/oidc/start") == "#/sign-in?failed=provider_unavailable"


async def test_the_secret_goes_in_the_form_if_the_provider_takes_no_other(browsing, provider, monkeypatch):
    monkeypatch.setenv("OIDC_SECRET", "hush")
    provider.metadata = {"token_endpoint_auth_methods_supported": ["client_secret_post"]}
    async with browsing(client_secret_env="OIDC_SECRET") as browser:
        assert await come_back(browser, await leave(browser, provider)) == "#/"
    assert provider.token_form["client_secret"] == "hush"


async def test_with_no_provider_nothing_is_offered(start):
    rig = (await start()).signed_in_as("nobody")
    assert await rig.get("/v1/sign-in") == {"oidc": None}
    assert [(await rig.http("GET", f"/v1/oidc/{step}")).status for step in ("start", "callback")] == [404, 404]


async def test_a_domain_is_checked_and_omitted_groups_are_explained(browsing, provider):
    async with browsing(domains=["example.com"], default_role="viewer") as browser:
        provider.id_claims = {"name": "Ann"}
        for email, page in (("ann@other.test", "#/sign-in?failed=no_role"), ("ann@example.com", "#/")):
            provider.user_info |= {"email": email, "email_verified": True}
            assert await come_back(browser, await leave(browser, provider)) == page
        provider.id_claims = {"groups": None, "_claim_names": {"groups": "src1"}}
        assert await come_back(browser, await leave(browser, provider)) == "#/sign-in?failed=too_many_groups"

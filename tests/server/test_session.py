import aiohttp
import pytest

from turnlog import Caller
from turnlog.server.auth import session


@pytest.fixture
def database_url():
    return None


@pytest.fixture
async def browser():
    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as client:
        yield client


async def follow_link(browser, rig, token):
    async with browser.get(f"{rig.url}/", params={"token": token}, allow_redirects=False) as response:
        return response


async def status_of(request):
    async with request as response:
        return response.status


async def test_the_link_signs_in_and_signing_out_ends_that(start, browser):
    rig = await start()
    assert not (await follow_link(browser, rig, "wrong é")).cookies
    response = await follow_link(browser, rig, rig.token)
    (cookie,) = response.cookies.values()
    assert (response.headers["location"], cookie["httponly"], cookie["samesite"]) == ("./", True, "strict")
    assert rig.token not in cookie.value
    assert not (await follow_link(browser, rig, rig.token)).cookies
    assert await status_of(browser.get(f"{rig.url}/v1/threads")) == 200
    assert await status_of(browser.post(f"{rig.url}/v1/session")) == 403
    assert await status_of(browser.delete(f"{rig.url}/v1/session")) == 204
    assert await status_of(browser.get(f"{rig.url}/v1/threads")) == 401


async def test_an_expired_or_altered_cookie_is_rejected(start, browser, monkeypatch):
    monkeypatch.setattr(session, "LIFETIME_S", -1)
    rig = await start()
    (cookie,) = (await follow_link(browser, rig, rig.token)).cookies.values()
    for value in (cookie.value, "9" + cookie.value, "x.y", ""):
        assert await status_of(browser.get(f"{rig.url}/v1/threads", headers={"Cookie": f"{cookie.key}={value}"})) == 401


@pytest.mark.parametrize("signed_in_by", ["our cookie", "the host"])
async def test_a_write_from_another_origin_is_refused(start, browser, signed_in_by):
    config = {"server": {"cors_origins": ["https://app.example.com"]}}
    rig = await start(config, authenticate=lambda _: Caller("ann"))
    if signed_in_by == "our cookie":
        await follow_link(browser, rig, rig.token)
    cases = [
        ({"Origin": rig.url}, 201),
        ({"Origin": "https://proxy.example.com", "Sec-Fetch-Site": "same-origin"}, 201),
        ({"Origin": "https://app.example.com", "Sec-Fetch-Site": "cross-site"}, 201),
        ({"Origin": "http://127.0.0.1:1", "Sec-Fetch-Site": "same-site"}, 403),
        ({"Origin": "https://other.example.com"}, 403),
        ({"Origin": "null"}, 403),
    ]
    for headers, status in cases:
        assert (
            await status_of(browser.post(f"{rig.url}/v1/threads/t/turns", json={"text": "a"}, headers=headers))
            == status
        )


async def test_no_response_with_user_data_may_be_cached(start):
    """A 404 may be by default, and thread ids are per user, so one user's would hide another's thread."""
    rig = await start()
    for path in ("/v1/threads", "/v1/threads/missing"):
        async with rig.open("GET", path) as response:
            assert response.headers.get("cache-control") == "no-store"


async def test_only_the_listed_origins_pass_a_preflight(start, browser):
    rig = await start({"server": {"cors_origins": ["https://App.example.com/"]}})
    for origin, allowed in (("https://app.example.com", True), ("https://other.example.com", False)):
        headers = {"Origin": origin, "Access-Control-Request-Method": "POST"}
        async with browser.options(f"{rig.url}/v1/threads/t/turns", headers=headers) as response:
            assert (response.headers.get("access-control-allow-origin") == origin) == allowed

"""Inside another application: under any path, and behind its middleware."""

from contextlib import AsyncExitStack

import aiohttp
import pytest
from fastapi import FastAPI

from tests.support.rig import Rig
from turnlog.testing import serve


@pytest.fixture
def database_url():
    return None


@pytest.fixture
async def mounted(build):
    """Starts a host that has middleware, with a server mounted `at` a path, and gives a rig that comes `by` one."""
    async with AsyncExitStack() as stack:

        async def mount(at, by):
            agents, host = build(), FastAPI()
            host.middleware("http")(lambda request, call_next: call_next(request))
            host.mount(at, agents.app)
            agents.app = host
            client = await stack.enter_async_context(serve(agents))
            return Rig(client.url + by, agents.token)

        yield mount


async def test_a_stream_takes_nothing_from_the_hosts_own_path_parameters(mounted):
    rig = await mounted("/{owner}/{turn_id}", "/acme/agents")
    events = await rig.run("hi")
    assert events.answer == "ok"
    path = f"/v1/turns/{events[0]['turn_id']}/stream"
    assert (await rig.signed_in_as("wrong").http("GET", path)).status == 401
    assert [frame.id async for frame in rig.frames(path, {"Last-Event-ID": "3"})] == ["4"]


@pytest.mark.parametrize(("at", "by"), [("/my agents", "/my%20agents"), ("/代理", "/%E4%BB%A3%E7%90%86")])
async def test_the_mounts_path_is_url_encoded_as_in_a_browser(mounted, at, by):
    rig = await mounted(at, by)
    async with aiohttp.request("GET", f"{rig.url}/?token={rig.token}", allow_redirects=False) as response:
        assert [cookie["path"] for cookie in response.cookies.values()] == [by]
    assert (await rig.get("/openapi.json"))["servers"] == [{"url": by}]

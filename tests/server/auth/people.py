"""Users and tokens, made as an admin would make them."""

import asyncio
from contextlib import asynccontextmanager

import pytest

only_sqlite = pytest.mark.parametrize("either_database", ["sqlite"], indirect=True)
only_postgres = pytest.mark.parametrize("either_database", ["postgres"], indirect=True)


async def add_user(admin, name, role="member", **fields):
    """A rig that is signed in as the new user, whose id is its `user_id`."""
    status, user = await admin.http("POST", "/v1/users", {"name": name, "role": role, **fields})
    assert status == 201, user
    rig = admin.signed_in_as(user["token"])
    rig.user_id = user["user_id"]
    return rig


async def with_new_token(rig, **fields):
    status, token = await rig.http("POST", "/v1/users/me/tokens", fields)
    assert status == 201, token
    other = rig.signed_in_as(token["token"])
    other.token_id = token["token_id"]
    return other


async def change(admin, user_id, **fields):
    status, user = await admin.http("PATCH", f"/v1/users/{user_id}", fields)
    assert status == 200, user
    return user


async def status_of(rig, method, path, body=None):
    return (await rig.http(method, path, body)).status


def mcp_call(name, **arguments):
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}


@asynccontextmanager
async def reading(rig, method, path, body=None):
    """Yields a task that is done once the stream has ended."""
    async with rig.open(method, path, body) as response:
        assert (response.status, response.content_type) == (200, "text/event-stream"), await response.text()
        task = asyncio.create_task(response.read())
        yield task
        task.cancel()

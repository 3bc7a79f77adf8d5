"""Users, their tokens, and organisations. `org_id` is for the operator, and names another organisation."""

from collections.abc import Iterable

from turnlog.client.transport import Transport, read_as, route, user_route
from turnlog.core.schemas.users import (
    ColleaguePage,
    NewToken,
    NewUser,
    Organisation,
    OrganisationList,
    RoleList,
    TokenList,
    User,
    UserPage,
)


class Users:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    async def list(self, *, org_id: str | None = None, cursor: str | None = None, limit: int | None = None) -> UserPage:
        query = {"org_id": org_id, "cursor": cursor, "limit": limit}
        return read_as(UserPage, await self._transport.request("GET", route("users"), query=query))

    async def get(self, user_id: str = "me", *, org_id: str | None = None) -> User:
        return read_as(User, await self._transport.request("GET", user_route(user_id), query={"org_id": org_id}))

    async def add(self, name: str, role: str = "member", *, org_id: str | None = None) -> NewUser:
        """The answer holds their first token, which is not shown again."""
        body = {"name": name, "role": role, "org_id": org_id}
        return read_as(NewUser, await self._transport.request_once("POST", route("users"), body=body))

    async def change(
        self,
        user_id: str,
        *,
        name: str | None = None,
        role: str | None = None,
        active: bool | None = None,
        org_id: str | None = None,
    ) -> User:
        """`active=False` offboards them."""
        path, body = user_route(user_id), {"name": name, "role": role, "active": active}
        return read_as(User, await self._transport.request("PATCH", path, query={"org_id": org_id}, body=body))

    async def colleagues(self, *, cursor: str | None = None) -> ColleaguePage:
        """Whom a thread can be shared with. It takes no admin."""
        query = {"cursor": cursor}
        return read_as(ColleaguePage, await self._transport.request("GET", route("colleagues"), query=query))

    async def roles(self) -> RoleList:
        return read_as(RoleList, await self._transport.request("GET", route("roles")))


class Tokens:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    async def list(self, user_id: str = "me", *, org_id: str | None = None) -> TokenList:
        path = user_route(user_id, "tokens")
        return read_as(TokenList, await self._transport.request("GET", path, query={"org_id": org_id}))

    async def create(
        self,
        name: str,
        *,
        user_id: str = "me",
        scopes: Iterable[str] | None = None,
        expires_in_s: float | None = None,
        org_id: str | None = None,
    ) -> NewToken:
        body = {"name": name, "scopes": None if scopes is None else [*scopes], "expires_in_s": expires_in_s}
        path, query = user_route(user_id, "tokens"), {"org_id": org_id}
        return read_as(NewToken, await self._transport.request_once("POST", path, query=query, body=body))

    async def revoke(self, token_id: str, *, org_id: str | None = None) -> None:
        await self._transport.request("DELETE", route("tokens", token_id), query={"org_id": org_id})


class Organisations:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    async def list(self) -> OrganisationList:
        return read_as(OrganisationList, await self._transport.request("GET", route("organisations")))

    async def add(self, org_id: str, name: str | None = None) -> Organisation:
        body = {"org_id": org_id, "name": name}
        return read_as(Organisation, await self._transport.request_once("POST", route("organisations"), body=body))

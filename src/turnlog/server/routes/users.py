"""Routes for organisations, users, roles and tokens."""

from typing import Annotated

from fastapi import Response
from pydantic import AfterValidator, Field

from turnlog.core.config.fields import Lifetime
from turnlog.core.identifiers import ID
from turnlog.core.identity.email_addresses import normalised_email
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
from turnlog.server.auth.authenticator import AuthenticatedRequest
from turnlog.server.auth.users import MAX_NAME_CHARS
from turnlog.server.routing import Address, Body, IdempotencyKeyHeader, Limit, OtherOrg, authenticated_router

router = authenticated_router("users")


def _one_line(name: str) -> str:
    if not name.strip() or any(char < " " or "\x7f" <= char <= "\x9f" for char in name):
        raise ValueError("must be one line of text")
    return name.strip()


def _org_id(org_id: str) -> str:
    if not ID.fullmatch(org_id):
        raise ValueError("must be 1 to 128 of A-Z a-z 0-9 . _ : - and not begin with a dot")
    return org_id


def _email(address: str) -> str:
    if (email := normalised_email(address) if address else "") is None:
        raise ValueError("must be one email address, such as ann@example.com")
    return email


Name = Annotated[str, Field(max_length=MAX_NAME_CHARS), AfterValidator(_one_line)]


class UserDraft(Body):
    name: Name
    role: Name = "member"
    org_id: Annotated[str | None, Field(description="The same as the query parameter.")] = None


class UserChange(Body):
    name: Name | None = None
    role: Name | None = None
    active: Annotated[bool | None, Field(description="False offboards the user, or blocks an outside user.")] = None
    email: Annotated[str, AfterValidator(_email)] | None = Field(
        default=None, description="An address that is known to be theirs. An empty text removes it."
    )


class TokenDraft(Body):
    name: Name = "token"
    scopes: Annotated[list[str] | None, Field(max_length=200, description="Rights that it is limited to.")] = None
    #: Default: it never expires.
    expires_in_s: Lifetime | None = None


class OrganisationDraft(Body):
    org_id: Annotated[str, AfterValidator(_org_id)]
    name: Name | None = None


@router.post("/users", status_code=201)
async def add_user(
    request: AuthenticatedRequest, body: UserDraft, org_id: OtherOrg = None, key: IdempotencyKeyHeader = None
) -> NewUser:
    """Add a user. The response has their first token, which is not shown again.

    A repeated `Idempotency-Key` gets 409 `secret_shown_once`.
    """
    return await request.services.users.add(request.access, body.name, body.role, body.org_id or org_id, key)


@router.get("/users")
async def list_users(
    request: AuthenticatedRequest, org_id: OtherOrg = None, cursor: str = "", limit: Limit = 1000
) -> UserPage:
    """List the organisation's users who have accounts."""
    return await request.services.users.page(request.caller, org_id, cursor, limit)


@router.get("/outside/users")
async def list_outside_users(
    request: AuthenticatedRequest, address: Address = "", org_id: OtherOrg = None, cursor: str = "", limit: Limit = 100
) -> UserPage:
    """List the organisation's outside users: channels' senders who have no account. Each is named by their address."""
    return await request.services.users.page(request.caller, org_id, cursor, limit, address)


@router.patch("/users/{user_id:path}")
async def change_user(request: AuthenticatedRequest, user_id: str, body: UserChange, org_id: OtherOrg = None) -> User:
    """Change a user's name, role or verified email, or offboard or reinstate them.

    Offboarding revokes their tokens and sessions, stops their turns and ends their streams.

    Setting an email needs all of that user's rights. An address belongs to one user of an organisation, and is compared
    without regard to ASCII case. The identity provider replaces it at each sign-in with `email_verified`. If another
    user has that address, the sign-in succeeds and this user has none.
    """
    users = request.services.users
    return await users.change(
        request.caller, user_id, org_id, name=body.name, role=body.role, active=body.active, email=body.email
    )


@router.get("/users/{user_id:path}/tokens")
async def list_tokens(request: AuthenticatedRequest, user_id: str, org_id: OtherOrg = None) -> TokenList:
    """List a user's valid tokens, without their secrets."""
    return await request.services.tokens.list_for_user(request.caller, user_id, org_id)


@router.post("/users/{user_id:path}/tokens", status_code=201)
async def create_token(
    request: AuthenticatedRequest,
    user_id: str,
    body: TokenDraft,
    org_id: OtherOrg = None,
    key: IdempotencyKeyHeader = None,
) -> NewToken:
    """Create a token, which is shown only in this response.

    It never has more rights than the token that creates it. A token for oneself is also revoked with that token.
    A repeated `Idempotency-Key` gets 409 `secret_shown_once`.

    A token is `tlu_` and 256 random bits, and only its hash is stored. Empty `scopes` make it read-only. A token for
    oneself lasts no longer than the one that creates it, and signing out does not end it.
    """
    scopes = None if body.scopes is None else frozenset(body.scopes)
    return await request.services.tokens.create(
        request.access, user_id, org_id, name=body.name, scopes=scopes, expires_in_s=body.expires_in_s, key=key
    )


# A host's ids may hold slashes, so this would match every longer path too, and must come after them.
@router.get("/users/{user_id:path}")
async def get_user(request: AuthenticatedRequest, user_id: str, org_id: OtherOrg = None) -> User:
    """Get a user. The id `me` means the caller."""
    return await request.services.users.get(request.caller, user_id, org_id)


@router.delete("/tokens/{token_id}", status_code=204)
async def revoke_token(request: AuthenticatedRequest, token_id: str, org_id: OtherOrg = None) -> None:
    """Revoke a token, the same user's tokens and sessions that it created, and all their streams."""
    await request.services.tokens.revoke(request.access, token_id, org_id)


@router.get("/roles")
async def list_roles(request: AuthenticatedRequest) -> RoleList:
    """List the roles with their rights, and all known rights.

    Without `see_reasoning`, reasoning is withheld. Without `see_cost`, amounts of money are. Without
    `see_tool_details`, so are arguments, results, calls' errors, progress, previews, questions, tools' files,
    summaries, and steps' titles and answers. No event is dropped: its fields become `[withheld]`, `{}` or null.
    """
    return request.services.users.roles()


@router.get("/colleagues")
async def list_colleagues(request: AuthenticatedRequest, cursor: str = "", limit: Limit = 1000) -> ColleaguePage:
    """List the ids and names of the organisation's other active users."""
    return await request.services.users.colleagues(request.caller, cursor, limit)


@router.get("/organisations")
async def list_organisations(request: AuthenticatedRequest) -> OrganisationList:
    """List all organisations. Needs the operator right."""
    return await request.services.users.organisations(request.caller)


@router.post("/organisations", status_code=201, responses={200: {"model": Organisation}})
async def add_organisation(
    request: AuthenticatedRequest, response: Response, body: OrganisationDraft, key: IdempotencyKeyHeader = None
) -> Organisation:
    """Add an organisation with no users. Needs the operator right."""
    organisation, is_new = await request.services.users.add_organisation(request.caller, body.org_id, body.name, key)
    response.status_code = 201 if is_new else 200
    return organisation

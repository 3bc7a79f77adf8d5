"""What the HTTP interface serves about organisations, users, roles and tokens."""

from typing import Literal

from turnlog.core.schemas.threads import Resource

#: Who vouches for a user: our own tokens, the identity provider, or the host's `authenticate`.
UserOrigin = Literal["owner", "local", "oidc", "host"]


class User(Resource, frozen=True):
    user_id: str
    org_id: str
    name: str
    role: str
    #: As they stand now. An offboarded user has none.
    rights: list[str]
    active: bool
    origin: UserOrigin
    created_at: str


class NewUser(User, frozen=True):
    #: Shown this once.
    token: str


class UserPage(Resource, frozen=True):
    users: list[User]
    has_more: bool
    next_cursor: str | None


class Colleague(Resource, frozen=True):
    user_id: str
    name: str


class ColleaguePage(Resource, frozen=True):
    colleagues: list[Colleague]
    has_more: bool
    next_cursor: str | None


class Token(Resource, frozen=True):
    token_id: str
    user_id: str
    name: str
    #: The most that it may do. With none, it has whatever rights its user has.
    scopes: list[str] | None
    created_at: str
    expires_at: str | None


class NewToken(Token, frozen=True):
    #: Shown this once.
    token: str


class TokenList(Resource, frozen=True):
    tokens: list[Token]


class Role(Resource, frozen=True):
    name: str
    rights: list[str]


class RoleList(Resource, frozen=True):
    roles: list[Role]
    #: Every right that a role or a token's scopes can name.
    rights: list[str]


class Organisation(Resource, frozen=True):
    org_id: str
    name: str
    created_at: str


class OrganisationList(Resource, frozen=True):
    organisations: list[Organisation]

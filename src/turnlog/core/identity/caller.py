"""`Caller`, the identity behind a request, and `Access`, the authentication that it came with."""

from dataclasses import dataclass
from typing import NamedTuple

from turnlog.core.errors import Problem
from turnlog.core.identity.rights import BUILT_IN_ROLES, OWNER_RIGHTS, allows

DEFAULT_ORG = "default"
MAX_ID_CHARS = 255


class _OfRole(frozenset[str]):
    """Marks rights that were not given explicitly, and so follow the role."""


def is_id(name: object) -> bool:
    """Whether `name` is a valid id for a user or an organisation."""
    return isinstance(name, str) and name.isprintable() and 0 < len(name) <= MAX_ID_CHARS


@dataclass(frozen=True, slots=True)
class Caller:
    """A user in an organisation, with their rights. A host application's `authenticate` function returns one.

    Each caller has their own threads: the same thread id from another user names another thread. Give one user the same
    rights on every request. If they change, the user's open streams end, and their running turns lose any right that is
    gone.
    """

    #: The user's id: 1 to 255 printable characters. `@owner`, `@stranger`, `me`, ids that begin with `@outside:` and
    #: the ids of users who sign in by token or OIDC are refused with a 401.
    user_id: str
    #: The id of the user's organisation.
    org_id: str = DEFAULT_ORG
    #: Default: the rights of `role`. If you name them, include the agents, as in `{"chat", "agent:*"}`. A coding CLI
    #: must be named explicitly.
    rights: frozenset[str] = _OfRole()
    #: A built-in role (`viewer`, `member` or `admin`), a configured one, or one of the host application's own.
    role: str = "member"

    def __post_init__(self) -> None:
        for name in (self.user_id, self.org_id, self.role):
            if not is_id(name):
                raise ValueError(f"A caller's ids and role are 1 to {MAX_ID_CHARS} printable characters, not {name!r}.")
        if isinstance(self.rights, str):
            raise TypeError(f"A caller's rights are a set of names, such as {{{self.rights!r}}}.")
        rights = _OfRole(BUILT_IN_ROLES.get(self.role, ())) if self.follows_role else frozenset(self.rights)
        object.__setattr__(self, "rights", rights)

    @property
    def follows_role(self) -> bool:
        """Whether `rights` was left out. The server then uses the rights that it defines for the role."""
        return isinstance(self.rights, _OfRole)


# The `@` separates these from a host application's user who is called "owner".
OWNER = Caller("@owner", rights=OWNER_RIGHTS, role="admin")
#: In the audit log: a client that failed to sign in.
STRANGER = Caller("@stranger", role="viewer")


class Access(NamedTuple):
    """An authenticated caller, with everything that can end or limit their access."""

    caller: Caller
    #: The user's revision at authentication. None for the owner's token, which is accepted without a database read.
    revision: int | None = None
    #: The stored token or session that the request used, if any.
    token_id: str | None = None
    expires_ms: int | None = None
    #: A token or session that is created with this access may not outlast this time, or exceed these scopes.
    ceiling_ms: int | None = None
    scopes: frozenset[str] | None = None


def require(caller: Caller, right: str) -> None:
    if not allows(caller.rights, right):
        raise Problem(403, "forbidden", f"This needs the right {right!r}, which you do not have.")

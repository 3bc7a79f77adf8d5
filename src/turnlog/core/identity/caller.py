"""Who is asking.

MERGED: What a request was let in on."""

from dataclasses import dataclass

from turnlog.core.errors import Problem
from turnlog.core.identity.rights import BUILT_IN_ROLES, OWNER_RIGHTS, allows

DEFAULT_ORG = "default"
MAX_ID_CHARS = 255


class _OfRole(frozenset[str]):
    """Rights that nobody named, and that so stand for those of the role."""


def is_id(name: object) -> bool:
    """Whether a user or an organisation could be called so."""
    return isinstance(name, str) and name.isprintable() and 0 < len(name) <= MAX_ID_CHARS


@dataclass(frozen=True, slots=True)
class Caller:
    """A user in an organisation. Left out, `rights` are those of the `role`."""

    user_id: str
    org_id: str = DEFAULT_ORG
    rights: frozenset[str] = _OfRole()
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
        """If so, a server that defines the role gives it the rights that it defines."""
        return isinstance(self.rights, _OfRole)


# The `@` keeps these apart from a host application's user who happens to be called "owner".
OWNER = Caller("@owner", rights=OWNER_RIGHTS, role="admin")
#: In the audit log: whoever failed to sign in.
STRANGER = Caller("@stranger", role="viewer")


@dataclass(frozen=True, slots=True)
class Access:
    """A caller, and all that can end or limit their access."""

    caller: Caller
    #: The user's revision when they were identified. The owner's token is taken without reading one.
    revision: int | None = None
    #: The stored token or session, if they came with one.
    token_id: str | None = None
    expires_ms: int | None = None
    #: Nothing that is made with this access may outlast this time, or go beyond these rights.
    ceiling_ms: int | None = None
    scopes: frozenset[str] | None = None


def require(caller: Caller, right: str) -> None:
    if not allows(caller.rights, right):
        raise Problem(403, "forbidden", f"This needs the right {right!r}, which you do not have.")

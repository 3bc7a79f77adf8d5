import pytest

from tests.support.world import World
from turnlog import Caller
from turnlog.core.identity.rights import MEMBER_RIGHTS

PEOPLE = {
    "ann": Caller("ann", rights=MEMBER_RIGHTS | {"skip_approvals"}),
    "bob": Caller("bob"),
    "vic": Caller("vic", role="viewer"),
    "ada": Caller("ada", role="admin"),
    "fay": Caller("fay", role="finance", rights=frozenset({"chat", "agent:*"})),
    "fin": Caller("fin", role="finance", rights=MEMBER_RIGHTS),
    "lex": Caller("lex", role="legal", rights=MEMBER_RIGHTS),
    "acme-ann": Caller("ann", "acme"),
    "acme-bob": Caller("bob", "acme"),
    "acme-ada": Caller("ada", "acme", role="admin"),
    "acme-fay": Caller("fay", "acme", role="finance", rights=MEMBER_RIGHTS),
}


def by_token(request):
    """One of PEOPLE; or `NAME without RIGHT…`, a member who lacks those."""
    name, _, lacking = request.headers["authorization"].removeprefix("Bearer ").partition(" without ")
    return Caller(name, rights=MEMBER_RIGHTS - set(lacking.split())) if lacking else PEOPLE[name]


@pytest.fixture
def world():
    return World()


@pytest.fixture
def team(start, world):
    """Starts a server. Gives the owner, and then those who are named."""

    async def start_with(names, config=None, **options):
        rig = await start(config, **{"tools": world.tools(), "authenticate": by_token} | options)
        return rig, *(rig.signed_in_as(name.strip()) for name in names.split(","))

    return start_with

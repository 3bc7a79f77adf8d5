"""Who may manage whom. Nobody gives out, or takes over, a right that they lack."""

from collections.abc import Set

from turnlog.core.errors import NotFound, Problem
from turnlog.core.identity.caller import Access, Caller, is_id, require
from turnlog.core.identity.rights import ADMIN, OPERATOR, allows
from turnlog.core.store.identity import organisations, tokens
from turnlog.core.store.sql import Tx
from turnlog.core.store.store import Store

ME = "me"


async def managed_org(store: Store, caller: Caller, org_id: str | None, doing: str) -> str:
    """An admin manages their own organisation. The operator may name another, whose audit log then says so."""
    if org_id is None or org_id == caller.org_id:
        require(caller, ADMIN)
        return caller.org_id
    require(caller, OPERATOR)
    if not is_id(org_id):
        raise NotFound("organisation", org_id)
    await store.write(organisations.note_visit, caller, org_id, doing)
    return org_id


async def managed_user(store: Store, caller: Caller, user_id: str, org_id: str | None, doing: str) -> tuple[str, str]:
    """The ids of the organisation and the user: the caller's own, or those of someone whom they manage."""
    is_at_home = org_id in (None, caller.org_id)
    if is_at_home and user_id in (ME, caller.user_id):
        return caller.org_id, caller.user_id
    if user_id == ME:
        raise Problem(422, "invalid_request", f"{ME!r} is you, in {caller.org_id!r}. Name a user of that organisation.")
    if not is_id(user_id) or (is_at_home and ADMIN not in caller.rights):
        raise NotFound("user", user_id)
    return await managed_org(store, caller, org_id, doing), user_id


def require_all(caller: Caller, rights: Set[str], owner_filter: str) -> None:
    if lacking := sorted(right for right in rights if not allows(caller.rights, right)):
        raise Problem(403, "forbidden", f"{owner_filter} has rights that you do not have: {', '.join(lacking)}.")


def require_standing(tx: Tx, access: Access) -> None:
    """A token that was revoked while its request was under way must not leave an heir."""
    if access.token_id and tokens.get(tx, access.token_id) is None:
        raise Problem(401, "unauthorized", "The token has been revoked, or has expired.")

"""Permission checks for managing users and organisations.

A caller can never grant or take over a right that they do not have.
"""

from collections.abc import Set

from turnlog.core.errors import Problem, ResourceNotFound
from turnlog.core.identity.caller import Access, Caller, is_id, require
from turnlog.core.identity.rights import ADMIN, OPERATOR, allows
from turnlog.core.store.identity import organisations, tokens
from turnlog.core.store.sql import Tx
from turnlog.core.store.store import Store

ME = "me"


async def managed_org(store: Store, caller: Caller, org_id: str | None, action: str) -> str:
    """Return the id of the organisation to manage.

    An admin manages their own. The operator may name another, and its audit log records that `action`.
    """
    if org_id is None or org_id == caller.org_id:
        require(caller, ADMIN)
        return caller.org_id
    require(caller, OPERATOR)
    if not is_id(org_id):
        raise ResourceNotFound("organisation", org_id)
    await store.write(organisations.audit_operator_access, caller, org_id, action)
    return org_id


async def managed_user(store: Store, caller: Caller, user_id: str, org_id: str | None, action: str) -> tuple[str, str]:
    """Return the organisation id and user id of the caller, or of a user whom the caller may manage."""
    is_own_org = org_id in (None, caller.org_id)
    if is_own_org and user_id in (ME, caller.user_id):
        return caller.org_id, caller.user_id
    if user_id == ME:
        raise Problem(422, "invalid_request", f"{ME!r} is you, in {caller.org_id!r}. Name a user of that organisation.")
    if not is_id(user_id) or (is_own_org and ADMIN not in caller.rights):
        raise ResourceNotFound("user", user_id)
    return await managed_org(store, caller, org_id, action), user_id


def require_rights(caller: Caller, rights: Set[str], subject: str) -> None:
    if missing := sorted(right for right in rights if not allows(caller.rights, right)):
        raise Problem(403, "forbidden", f"{subject} has rights that you do not have: {', '.join(missing)}.")


def require_unrevoked(tx: Tx, access: Access) -> None:
    """A token that was revoked during its own request must not create another token or a session."""
    if access.token_id and tokens.get(tx, access.token_id) is None:
        raise Problem(401, "unauthorized", "The token has been revoked, or has expired.")

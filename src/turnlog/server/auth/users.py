"""Manages organisations and users, whether an admin adds them or an identity provider or host authenticates them."""

from collections.abc import Callable
from functools import partial

from turnlog.core.errors import Offboarded, Problem
from turnlog.core.identity.caller import OWNER, STRANGER, Access, Caller, is_id, require
from turnlog.core.identity.email_addresses import normalised_email
from turnlog.core.identity.outsiders import is_outside
from turnlog.core.identity.rights import CHAT, OPERATOR
from turnlog.core.identity.roles import Roles
from turnlog.core.schemas.users import (
    Colleague,
    ColleaguePage,
    NewUser,
    Organisation,
    OrganisationList,
    Role,
    RoleList,
    User,
    UserPage,
)
from turnlog.core.store import create_keys
from turnlog.core.store.identity import organisations, users
from turnlog.core.store.identity.users import UserRow
from turnlog.core.store.sql import Tx
from turnlog.core.store.store import Store
from turnlog.server.auth.tokens import SecretShownOnce, TokenService
from turnlog.server.auth.user_management import ME, managed_org, managed_user, require_rights
from turnlog.util.ids import new_id
from turnlog.util.json_text import clean_text, digest, one_line

MAX_NAME_CHARS = 200
FIRST_TOKEN_NAME = "first token"


class UserService:
    def __init__(self, store: Store, roles: Roles, tokens: TokenService) -> None:
        self._store, self._roles, self._tokens = store, roles, tokens

    def roles(self) -> RoleList:
        roles = [Role(name=name, rights=sorted(rights)) for name, rights in self._roles.by_name.items()]
        return RoleList(roles=roles, rights=sorted(self._roles.known_rights))

    async def organisations(self, caller: Caller) -> OrganisationList:
        require(caller, OPERATOR)
        return OrganisationList(organisations=await self._store.read_in_thread(organisations.list_all))

    async def add_organisation(
        self, caller: Caller, org_id: str, name: str | None, key: str | None
    ) -> tuple[Organisation, bool]:
        """Create an organisation, unless `key` has done so. Returns it, and whether it is new."""
        require(caller, OPERATOR)

        def add(tx: Tx) -> tuple[Organisation, bool]:
            if create_keys.claim(tx, caller, key, ["organisation", org_id, name]):
                return organisations.find(tx, org_id), False
            return organisations.create(tx, caller, org_id, name), True

        return await self._store.write(add)

    async def page(
        self, caller: Caller, org_id: str | None, cursor: str, limit: int, outside_address: str | None = None
    ) -> UserPage:
        """List the users who have accounts, or else the outside users whose address contains `outside_address`."""
        org_id = await managed_org(self._store, caller, org_id, "users_read")
        query = users.page if outside_address is None else partial(users.outside_page, address=outside_address)
        rows, next_cursor = await self._page(query, org_id, cursor, limit)
        found = [row.resource(self._roles) for row in rows]
        return UserPage(users=found, has_more=next_cursor is not None, next_cursor=next_cursor)

    async def colleagues(self, caller: Caller, cursor: str, limit: int) -> ColleaguePage:
        """List the users with whom the caller can share a thread."""
        require(caller, CHAT)
        rows, next_cursor = await self._page(partial(users.page, only_active=True), caller.org_id, cursor, limit)
        others = (row for row in rows if row.user_id != caller.user_id)
        found = [Colleague(user_id=row.user_id, name=row.name, role=row.role) for row in others]
        return ColleaguePage(colleagues=found, has_more=next_cursor is not None, next_cursor=next_cursor)

    async def get(self, caller: Caller, user_id: str, org_id: str | None = None) -> User:
        ids = await managed_user(self._store, caller, user_id, org_id, "users_read")
        return (await self._store.read(users.find, *ids)).resource(self._roles)

    async def add(
        self, access: Access, name: str, role: str, org_id: str | None = None, key: str | None = None
    ) -> NewUser:
        org_id = await managed_org(self._store, access.caller, org_id, "users_changed")
        self._check_grant(access.caller, role)
        new = UserRow(org_id, new_id("user"), name, role, "local")

        def add(tx: Tx) -> NewUser:
            if create_keys.claim(tx, access.caller, key, ["user", org_id, name, role]):
                raise SecretShownOnce(f"{name} was added", "Revoke their first token, and create another.")
            users.add(tx, new, access.caller)
            user = users.find(tx, new.org_id, new.user_id)
            token = self._tokens.issue(tx, access, user, FIRST_TOKEN_NAME)
            return NewUser(**user.resource(self._roles).model_dump(), token=token.token)

        return await self._store.write(add)

    async def change(
        self,
        caller: Caller,
        user_id: str,
        org_id: str | None = None,
        *,
        name: str | None = None,
        role: str | None = None,
        active: bool | None = None,
        email: str | None = None,
    ) -> User:
        """Change a user. An empty `email` removes theirs."""
        ids = await managed_user(self._store, caller, user_id, org_id, "users_changed")
        if ids == (caller.org_id, caller.user_id):
            await managed_org(self._store, caller, None, "users_changed")

        def change(tx: Tx) -> User:
            old = users.find(tx, *ids, lock=True)
            new = old._replace(name=name or old.name, role=role or old.role)
            new = new if email is None else new._replace(email=email or None)
            self._check_change(caller, old, new if active is None else new._replace(active=active))
            if active is False:
                users.offboard(tx, caller, *ids, self._store.extensions)
            elif active and not old.active:
                users.reinstate(tx, caller, old)
            users.save(tx, old, new, caller)
            return users.find(tx, *ids).resource(self._roles)

        return await self._store.write_in_thread(change)

    async def from_identity(
        self,
        *,
        issuer: str,
        subject: str,
        name: str,
        org_id: str,
        role: str,
        role_is_claimed: bool,
        email: str | None = None,
    ) -> Caller:
        """Find or create the user whom an identity provider has authenticated.

        A new user gets `role`. It replaces a stored role only if it comes from the provider's claims. A verified
        `email` replaces the stored one. If another user has that address, this user is left with none.
        """
        if not (is_id(org_id) and is_id(role)):
            raise Problem(403, "forbidden", "The provider named an organisation or a role that cannot be one here.")
        identity = digest([issuer, subject])
        name = one_line(clean_text(name), MAX_NAME_CHARS) or "Unnamed"
        email = normalised_email(email or "")

        def with_claims(user: UserRow, email_holder: UserRow | None) -> UserRow:
            if user.active and role_is_claimed:
                user = user._replace(role=role)
            if user.active and email:
                is_taken = email_holder is not None and email_holder.user_id != user.user_id
                user = user._replace(email=None if is_taken else email)
            return user

        def find_unchanged(tx: Tx) -> UserRow | None:
            user = users.by_identity(tx, org_id, identity)
            holder = users.by_email(tx, org_id, email) if email else None
            return user if user and user == with_claims(user, holder) else None

        def upsert(tx: Tx) -> UserRow:
            users.add(tx, UserRow(org_id, new_id("user"), name, role, "oidc", identity=identity))
            if (known := users.by_identity(tx, org_id, identity)) is None:
                raise Offboarded  # erased concurrently
            old = users.find(tx, org_id, known.user_id, lock=True)
            users.save(tx, old, new := with_claims(old, users.lock_email(tx, org_id, email) if email else None))
            return new

        user = await self._store.read(find_unchanged) or await self._store.write(upsert)
        return _require_active(user).caller(self._roles)

    async def from_host(self, caller: Caller) -> Access:
        """Find or create the user whom `authenticate` returned. Their new rights also apply to their running turns."""
        if caller.user_id in (OWNER.user_id, STRANGER.user_id) or is_outside(caller.user_id):
            raise _id_conflict(caller)
        if caller.user_id == ME:
            # In a path it means the caller, so no admin could offboard, export or erase such a user.
            raise Problem(401, "unauthorized", f"The user id {ME!r} is reserved. Give this user another.")
        rights = None if caller.follows_role else users.encode_rights(caller.rights)
        from_host = UserRow(caller.org_id, caller.user_id, caller.user_id, caller.role, "host", host_rights=rights)

        def is_outdated(user: UserRow) -> bool:
            has_changed = (user.role, user.host_rights) != (from_host.role, rights)
            return user.origin == "host" and bool(user.active) and has_changed

        def upsert(tx: Tx) -> UserRow:
            users.add(tx, from_host)
            if is_outdated(old := users.find(tx, from_host.org_id, from_host.user_id, lock=True)):
                users.save(tx, old, old._replace(role=from_host.role, host_rights=rights))
            return users.find(tx, from_host.org_id, from_host.user_id)

        user = await self._store.read(users.get, caller.org_id, caller.user_id)
        if user is None or is_outdated(user):
            user = await self._store.write(upsert)
        if user.origin != "host":
            raise _id_conflict(caller)
        return Access(_require_active(user).caller(self._roles), user.revision)

    async def in_process(self, caller: Caller) -> Access:
        """Return the access of an in-process client's caller. It may add a host's user, but never changes a user."""
        user = await self._store.read(users.get, caller.org_id, caller.user_id)
        if user is None or is_outside(caller.user_id):
            return await self.from_host(caller)
        stored = _require_active(user).caller(self._roles)
        rights = self._roles.rights_of(caller.role) if caller.follows_role else caller.rights
        if rights == stored.rights:
            return Access(stored, user.revision)
        return Access(user.caller(self._roles, rights), user.revision, scopes=rights)

    async def access_of(self, caller: Caller, expires_ms: int | None = None) -> Access:
        """Return the current access of a caller who was authenticated earlier, for example by a turn's token."""
        user = _require_active(await self._store.read(users.get, caller.org_id, caller.user_id))
        return Access(user.caller(self._roles, caller.rights), user.revision, None, expires_ms, expires_ms)

    async def _page(
        self, query: Callable[[Tx, str, str, int], list[UserRow]], org_id: str, after: str, limit: int
    ) -> tuple[list[UserRow], str | None]:
        if after and not is_id(after):
            raise Problem(422, "invalid_request", "The cursor must be the next_cursor of an earlier page.")
        rows = await self._store.read_in_thread(query, org_id, after, limit + 1)
        return rows[:limit], rows[limit - 1].user_id if len(rows) > limit else None

    def _check_grant(self, caller: Caller, role: str) -> None:
        if problem := self._roles.role_problem(role):
            raise Problem(422, "unknown_role", problem)
        require_rights(caller, self._roles.rights_of(role), f"The role {role!r}")

    def _check_change(self, caller: Caller, old: UserRow, new: UserRow) -> None:
        if old.origin == "outside":
            if new._replace(active=old.active) != old:
                raise Problem(409, "outside_user", "An outside user can be blocked or erased, and not changed.")
            return
        # The operator may remove rights that they could not grant, so that every user can be offboarded.
        if OPERATOR not in caller.rights or new.active > old.active:
            require_rights(caller, old.rights(self._roles), "That user")
        if new.email != old.email:
            # Whoever has the address acts as this user in a channel, so setting it is like making their token.
            require_rights(caller, old.rights(self._roles), "That user")
        if (new.role, new.active) == (old.role, old.active):
            return
        if old.origin == "owner":
            raise Problem(
                403, "forbidden", "The owner is always an active admin. To shut them out, change their token."
            )
        if (old.org_id, old.user_id) == (caller.org_id, caller.user_id):
            raise Problem(403, "forbidden", "You cannot change your own role, or offboard yourself. Ask another admin.")
        if new.role != old.role:
            if old.origin == "host":
                raise Problem(409, "managed_by_host", "This user's role comes from the host application.")
            self._check_grant(caller, new.role)


def _require_active(user: UserRow | None) -> UserRow:
    if user is None or not user.active:
        raise Offboarded
    return user


def _id_conflict(caller: Caller) -> Problem:
    return Problem(401, "unauthorized", f"The user id {caller.user_id!r} is that of someone who signs in another way.")

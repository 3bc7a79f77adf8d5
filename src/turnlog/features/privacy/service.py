"""The privacy service: exports and erases users' data. An unfinished erasure is a 503, and a repeat completes it."""

from collections.abc import AsyncIterator

from turnlog.core.errors import Problem, ResourceNotFound
from turnlog.core.identifiers import require_valid_id
from turnlog.core.identity.caller import Caller, require
from turnlog.core.identity.rights import ADMIN, CHAT
from turnlog.core.store import audit, copies
from turnlog.core.store.follow import wait_for_end
from turnlog.core.store.identity import users
from turnlog.core.store.store import Store
from turnlog.core.threads.deletion import STOP_WAIT_S, remove_copies, unindex
from turnlog.core.threads.visibility import VisibilityFilter
from turnlog.features.privacy import event_erasure, user_erasure
from turnlog.features.privacy.related_threads import family_of
from turnlog.features.privacy.schemas import EventErasure
from turnlog.features.privacy.user_export import UserArchive, zipped
from turnlog.server.auth.user_management import managed_user
from turnlog.server.auth.users import UserService
from turnlog.util.timestamps import rfc3339

# The first attempt may have to cancel turns. After that, only a new message makes another attempt necessary.
MAX_ATTEMPTS = 5


class PrivacyService:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def export(self, caller: Caller, user_id: str, org_id: str | None = None) -> AsyncIterator[bytes]:
        """Stream a ZIP archive of the user's data."""
        store, user = self._store, await self._subject(caller, user_id, org_id, "user_exported")
        row = await store.read(users.find, user.org_id, user.user_id)
        await store.write(audit.record_in, user.org_id, caller, "user.exported", user_id=user.user_id)
        profile = {name: getattr(row, name) for name in ("org_id", "user_id", "name", "email", "role", "origin")}
        archive = UserArchive(store, user, VisibilityFilter.of(caller))
        return zipped(archive.members(profile | {"created_at": rfc3339(row.created_ms)}))

    async def erase_user(
        self, user_service: UserService, caller: Caller, user_id: str, org_id: str | None = None
    ) -> None:
        """Erase a user. That needs the same rights as offboarding them, which `user_service` checks."""
        store = self._store
        try:
            offboarded = await user_service.change(caller, user_id, org_id, active=False)
        except ResourceNotFound:
            if ADMIN in caller.rights:
                # An earlier request may have deleted the user and then failed before the scrub.
                await store.db.scrub()
            raise
        user = Caller(offboarded.user_id, offboarded.org_id)
        await user_erasure.finish(store, await store.write(user_erasure.begin, caller, user))

    async def erase_event(
        self, caller: Caller, thread_id: str, seq: int, owner_id: str | None = None, org_id: str | None = None
    ) -> EventErasure:
        if org_id and not owner_id:
            raise Problem(422, "invalid_request", "Thread ids are per user, so `org` needs an `owner` beside it.")
        store, owner = self._store, await self._subject(caller, owner_id or caller.user_id, org_id, "event_erased")
        if (owner.org_id, owner.user_id) == (caller.org_id, caller.user_id) and ADMIN not in caller.rights:
            require(caller, CHAT)
        require_valid_id("thread", thread_id)
        for _ in range(MAX_ATTEMPTS):
            index, changing = await store.read_in_thread(event_erasure.prepare, owner, thread_id, seq)
            await unindex(store, changing)
            outcome = await store.write_in_thread(event_erasure.erase, caller, owner, thread_id, seq, index)
            if isinstance(outcome, EventErasure):
                family = await store.read_in_thread(family_of, owner, thread_id)
                await remove_copies(store, await store.read(copies.that_may_quote, owner, family))
                for extension in store.extensions:
                    if extension.on_content_erased:
                        await extension.on_content_erased(store, family)
                await store.db.scrub()
                return outcome
            if not await wait_for_end(store, outcome.thread_key, outcome.turn_id, STOP_WAIT_S):
                break
        raise Problem(503, "still_stopping", "A turn has yet to stop, so nothing is erased. Repeat the request.")

    async def _subject(self, caller: Caller, user_id: str, org_id: str | None, action: str) -> Caller:
        """The caller, or a user whom they manage. The result has no rights, and only selects rows."""
        org_id, user_id = await managed_user(self._store, caller, user_id, org_id, action)
        return Caller(user_id, org_id, frozenset())

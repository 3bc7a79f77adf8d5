"""API models for shared threads, and the filter that selects another user's threads."""

from dataclasses import dataclass

from turnlog.core.errors import Problem
from turnlog.core.identity.caller import MAX_ID_CHARS, Caller, is_id
from turnlog.core.schemas.threads import Resource, Thread


@dataclass(frozen=True, slots=True)
class OwnerFilter:
    """Selects whose threads a request means, since thread ids are per user. `org` defaults to the caller's."""

    org: str | None = None
    owner: str | None = None

    def __post_init__(self) -> None:
        for name in (self.org, self.owner):
            if name is not None:
                check_id(name)

    def is_other_user(self, caller: Caller) -> bool:
        if self.owner is None:
            return self.org is not None
        return (self.org_for(caller), self.owner) != (caller.org_id, caller.user_id)

    def org_for(self, caller: Caller) -> str:
        return self.org or caller.org_id

    def covers(self, caller: Caller, org_id: str, user_id: str) -> bool:
        return self != OWN and org_id == self.org_for(caller) and self.owner in (None, user_id)


def check_id(name: str) -> None:
    if not is_id(name):
        detail = f"A user's or an organisation's id is 1 to {MAX_ID_CHARS} printable characters."
        raise Problem(422, "invalid_request", detail)


OWN = OwnerFilter()


class Readers(Resource, frozen=True):
    """Who may read a thread besides its owner: these users and, with `organisation`, the owner's whole organisation."""

    user_ids: list[str]
    organisation: bool


class OwnedThread(Thread, frozen=True):
    org: str
    owner: str
    owner_name: str


class OwnedThreadPage(Resource, frozen=True):
    threads: list[OwnedThread]
    has_more: bool
    next_cursor: str | None

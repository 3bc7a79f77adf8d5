"""Reading an organisation's audit log: by the page, or all of it as a file.

MERGED: CSV that is safe to open in a spreadsheet."""

from collections.abc import AsyncIterator
from typing import Literal

from turnlog.core.errors import Problem
from turnlog.core.identity.caller import Caller
from turnlog.core.schemas.tools import AuditEntry, AuditPage
from turnlog.core.store import audit
from turnlog.core.store.audit import Filter
from turnlog.core.store.pages import END_OF_LOG
from turnlog.core.store.store import Store
from turnlog.server.auth.user_management import managed_org
from turnlog.util.csv_text import escape_formulas, to_csv
from turnlog.util.json_text import encode

ENTRIES_AT_ONCE = 1000

Format = Literal["csv", "jsonl"]


class Audits:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def page(
        self, caller: Caller, org_id: str | None, wanted: Filter, before: int | None, limit: int
    ) -> AuditPage:
        org_id = await managed_org(self._store, caller, org_id, "audit_read")
        cursor = END_OF_LOG if before is None else before
        entries = await self._store.read_in_thread(audit.newest, org_id, _checked(wanted), cursor, limit + 1)
        return AuditPage(entries=entries[:limit], has_more=len(entries) > limit)

    async def export(self, caller: Caller, org_id: str | None, wanted: Filter, form: Format) -> AsyncIterator[bytes]:
        """Oldest first. The export is itself an entry."""
        org_id = await managed_org(self._store, caller, org_id, "audit_read")
        wanted = _checked(wanted)
        await self._store.write(audit.record_in, org_id, caller, "audit.exported", format=form)
        return self._pieces(org_id, wanted, form)

    async def _pieces(self, org_id: str, wanted: Filter, form: Format) -> AsyncIterator[bytes]:
        if form == "csv":
            yield to_csv([list(AuditEntry.model_fields)]).encode()
        after = 0
        while entries := await self._store.read_in_thread(audit.oldest, org_id, wanted, after, ENTRIES_AT_ONCE):
            yield to_csv(map(_cells, entries)).encode() if form == "csv" else b"".join(map(_line, entries))
            after = entries[-1].entry_id


def _checked(wanted: Filter) -> Filter:
    if not (wanted.action + (wanted.user_id or "")).isprintable():
        raise Problem(422, "invalid_request", "An action and a user's id are made of printable characters.")
    return wanted


def _line(entry: AuditEntry) -> bytes:
    return encode(entry.model_dump()) + b"\n"


def _cells(entry: AuditEntry) -> list[str]:
    detail = escape_formulas(encode(entry.detail).decode())
    return [str(entry.entry_id), entry.time, escape_formulas(entry.user_id), entry.action, detail]

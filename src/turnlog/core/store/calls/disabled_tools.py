"""The tools that an organisation has switched off."""

from sqlalchemy import delete, select

from turnlog.core.identity.caller import Caller
from turnlog.core.store import audit
from turnlog.core.store.sql import Tx, matching, upsert
from turnlog.core.store.tables import disabled_tools

_LIST = select(disabled_tools.c.tool).where(matching(disabled_tools, "org_id"))
_DISABLE = upsert(disabled_tools).on_conflict_do_nothing()
_ENABLE = delete(disabled_tools).where(matching(disabled_tools, "org_id", "tool"))


def disabled(tx: Tx, org_id: str) -> frozenset[str]:
    return frozenset(tool for (tool,) in tx.all(_LIST, org_id=org_id))


def switch(tx: Tx, caller: Caller, tool: str, enabled: bool) -> None:
    if tx.run(_ENABLE if enabled else _DISABLE, org_id=caller.org_id, tool=tool):
        audit.record(tx, caller, "tool.enabled" if enabled else "tool.disabled", tool=tool)

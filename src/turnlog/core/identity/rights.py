"""The named rights, and the built-in roles over them."""

from collections.abc import Set
from types import MappingProxyType

#: Send messages, have tools called, and decide one's own inputs.
CHAT = "chat"
#: `agent:NAME` is the right to use that agent. A grant of the wildcard leaves out coding agents: see `Roles.granted`.
ANY_AGENT = "agent:*"
#: Make schedules, and have them run.
SCHEDULE = "schedule"
SEE_REASONING = "see_reasoning"
SEE_TOOL_DETAILS = "see_tool_details"
SEE_COST = "see_cost"
#: Over one organisation: its users, tools, connections, profiles and audit.
ADMIN = "admin"
#: Across organisations: make them, read any thread and decide any input. Each use is audited.
OPERATOR = "operator"
#: Read `/metrics`, which holds the totals of all organisations.
METRICS = "metrics"
SKIP_APPROVALS = "skip_approvals"

MEMBER_RIGHTS = frozenset({CHAT, ANY_AGENT, SCHEDULE, SEE_REASONING, SEE_TOOL_DETAILS, SEE_COST})
ADMIN_RIGHTS = MEMBER_RIGHTS | {ADMIN}
OWNER_RIGHTS = ADMIN_RIGHTS | {OPERATOR, METRICS}
NAMED_RIGHTS = OWNER_RIGHTS | {SKIP_APPROVALS}
BUILT_IN_ROLES = MappingProxyType({"viewer": frozenset[str](), "member": MEMBER_RIGHTS, "admin": ADMIN_RIGHTS})


def agent_right(agent: str) -> str:
    return f"agent:{agent}"


def allows(rights: Set[str], right: str) -> bool:
    return right in rights or (right.startswith("agent:") and ANY_AGENT in rights)


def common_rights(one: Set[str], other: Set[str]) -> frozenset[str]:
    if one == other:
        return frozenset(one)
    return frozenset(right for right in one | other if allows(one, right) and allows(other, right))

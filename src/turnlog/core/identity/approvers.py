"""Who may approve an input. No I/O."""

from typing import NamedTuple

from turnlog.core.identity.caller import Caller
from turnlog.core.identity.outsiders import is_outside
from turnlog.core.identity.rights import CHAT, OPERATOR

#: The role that approves if the rules forbid self-approval and name no approver.
FALLBACK_APPROVER = "admin"


class ApprovalRequirement(NamedTuple):
    """The user whose call an input is about, and the approver that the rules required when it was created."""

    org_id: str
    user_id: str
    approver: str | None
    needs_another: bool

    def is_requested_by(self, caller: Caller) -> bool:
        return (caller.org_id, caller.user_id) == (self.org_id, self.user_id)

    def is_assigned_to(self, caller: Caller) -> bool:
        """Whether the input is assigned to the caller, ignoring the operator right."""
        if CHAT not in caller.rights or caller.org_id != self.org_id or is_outside(caller.user_id):
            return False
        return caller.role == self.approver if self.approver else self.is_requested_by(caller)

    def can_be_approved_by(self, caller: Caller) -> bool:
        if self.needs_another and self.is_requested_by(caller):
            return False
        return self.is_assigned_to(caller) or OPERATOR in caller.rights

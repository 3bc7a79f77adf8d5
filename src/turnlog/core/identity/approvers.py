"""Who may say yes to an input. No I/O."""

from dataclasses import dataclass

from turnlog.core.identity.caller import Caller
from turnlog.core.identity.rights import CHAT, OPERATOR

#: The role that approves where rules forbid approving one's own call, and name nobody.
FALLBACK_APPROVER = "admin"


@dataclass(frozen=True, slots=True)
class Asked:
    """Whose call an input is about, and what the rules demanded when it was asked."""

    org_id: str
    user_id: str
    approver: str | None
    needs_another: bool

    def is_by(self, caller: Caller) -> bool:
        return (caller.org_id, caller.user_id) == (self.org_id, self.user_id)

    def is_put_to(self, caller: Caller) -> bool:
        """Whether it is the caller's to decide, leaving aside the operator right."""
        if CHAT not in caller.rights or caller.org_id != self.org_id:
            return False
        return caller.role == self.approver if self.approver else self.is_by(caller)

    def can_be_approved_by(self, caller: Caller) -> bool:
        if self.needs_another and self.is_by(caller):
            return False
        return self.is_put_to(caller) or OPERATOR in caller.rights

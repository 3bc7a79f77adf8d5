"""Whether a call that no rule denies may run now, or a person must be asked."""

import logging
from functools import partial

from turnlog.core.log.events import Permit
from turnlog.core.log.turn_config import Approval, ApprovalTerms
from turnlog.core.schemas.tools import AskReason
from turnlog.core.store.calls import claims, inputs
from turnlog.core.tools import deduplication
from turnlog.core.tools.argument_masking import secret_arguments
from turnlog.core.tools.call_context import CallContext
from turnlog.core.tools.errors import OutcomeUnknown, ToolError
from turnlog.core.tools.policy import PolicyDecision
from turnlog.core.tools.probes import fingerprint_of
from turnlog.core.tools.results import bound_message
from turnlog.core.tools.spec import CONNECTION_ARGUMENT
from turnlog.core.tools.verdicts import Ask, Candidate, Settle, deferred, failed

logger = logging.getLogger(__name__)

REJECTIONS_RULE = "approvals.max_rejections"


async def permit_for(call_context: CallContext, valid: Candidate, ruling: PolicyDecision) -> Permit | Ask | Settle:
    precedent = claims.Precedent()
    if valid.spec.effect != "read":
        writer = call_context.writer
        read = partial(claims.precedent, is_exact=valid.spec.identity is not None, command=writer.state.command)
        precedent = await writer.store.read(read, writer.thread_key, writer.root, valid.spec.name, valid.identity)
    case = _Case(call_context, valid, ruling, precedent)
    return await (case.honour(valid.call.approval) if valid.call.approval else case.without_approval())


class _Case:
    def __init__(
        self, call_context: CallContext, valid: Candidate, ruling: PolicyDecision, precedent: claims.Precedent
    ) -> None:
        self._call_context, self._valid, self._ruling, self._precedent = call_context, valid, ruling, precedent
        # Nothing but a person's approval of this very call overcomes a doubt.
        self._doubt: AskReason | None = None
        if precedent.left_behind and not precedent.last_unknown:
            self._doubt = "left_behind"
        elif precedent.last_unknown or precedent.unknown_calls:
            self._doubt = "outcome_unknown"

    async def without_approval(self) -> Permit | Ask | Settle:
        call_context, call, writer, action = (
            self._call_context,
            self._valid.call,
            self._call_context.writer,
            self._ruling.action,
        )
        has_asked = any(other.request for other in writer.state.calls.values())
        if has_asked and (refusal := deduplication.earlier_refusal(writer.state, self._terms(None).subject)):
            return Settle(failed(call, refusal.error.code, refusal.error.message))
        if self._doubt is None and action == "allow":
            return "policy"
        # The user can waive being asked themselves, and nobody else's say.
        can_be_waived = self._doubt is None and not self._ruling.approvers
        if can_be_waived and writer.state.command.skip_approvals and "skip_approvals" in call_context.caller.rights:
            return "skip"
        standing = await writer.store.read(inputs.standing, writer.thread_key, call.tool, self._terms(None).subject)
        if can_be_waived and action == "ask" and standing.tool_allowed:
            return "thread"
        if standing.already_deferred:
            return Settle(deferred(call))
        if standing.live_rejections >= call_context.tool_runtime.approvals.max_rejections:
            message = "So many calls were rejected in this thread that nobody is asked any more. Do not try others."
            return Settle(failed(call, "denied", message, rule=REJECTIONS_RULE))
        return await self._ask("policy")

    async def honour(self, approval: Approval) -> Permit | Ask | Settle:
        """An approval covers what the person was told: not what has happened since, and not another target."""
        valid, terms = self._valid, approval.terms
        if self._has_new_risk_of_repeat(approval):
            return await self._ask("repeat")
        fingerprint = await self._fingerprint(approval)
        if isinstance(fingerprint, Settle):
            return fingerprint
        # A person who names a connection in their edit has chosen it.
        chosen = (approval.edited or {}).get(CONNECTION_ARGUMENT)
        other_account = terms.connection_id and valid.connection_id not in (None, terms.connection_id, chosen)
        if other_account or fingerprint != terms.fingerprint:
            return await self._ask("target_changed")
        approved_as = self._roles_behind(approval)
        return "approval" if set(self._ruling.approvers) <= set(approved_as) else await self._ask("policy", approved_as)

    def _has_new_risk_of_repeat(self, approval: Approval) -> bool:
        terms, now, identity = approval.terms, self._precedent, self._valid.identity
        # The other calls of its reply were asked about beside it, so it is no retry of those.
        siblings = {call.call_id for call in self._call_context.writer.state.replies[-1].calls}
        for call_id, its_identity in now.unknown_calls.items():
            is_covered = call_id in siblings or (its_identity == identity and now.last_unknown)
            if not (is_covered or call_id in terms.unknown_calls):
                return True
        if identity != terms.identity:
            return bool(now.last_unknown or now.left_behind)
        is_done_since = now.last_done > terms.last_done and not now.done_under_this_root
        is_left_behind_since = self._doubt == "left_behind" != approval.why
        return now.last_unknown > terms.last_unknown or is_done_since or is_left_behind_since

    def _roles_behind(self, approval: Approval) -> tuple[str, ...]:
        """Those whose yes counts under the rules as they are now, for the arguments as they are now."""
        terms = approval.terms
        if terms.approver is None or (self._ruling.needs_another and not terms.needs_another):
            return ()
        return (*(terms.approved_as if approval.edited is None else ()), terms.approver)

    async def _ask(self, why: AskReason, approved_as: tuple[str, ...] = ()) -> Ask | Settle:
        if (step := self._call_context.writer.state.command.step) and step.stage == "delegate":
            message = "This call needs a person's approval, which a sub-agent cannot ask for. Say so in your answer."
            return Settle(failed(self._valid.call, "denied", message, rule=self._ruling.rule))
        if self._call_context.writer.state.command.never_asks:
            message = "This call needs a person's approval, and this run asks nobody. Say so in your answer."
            return Settle(failed(self._valid.call, "denied", message, rule=self._ruling.rule))
        fingerprint = await self._fingerprint()
        if isinstance(fingerprint, Settle):
            return fingerprint
        return Ask(self._valid.spec, self._doubt or why, self._ruling, self._terms(fingerprint, approved_as))

    def _terms(self, fingerprint: str | None, approved_as: tuple[str, ...] = ()) -> ApprovalTerms:
        return ApprovalTerms(
            identity=self._valid.identity,
            effect=self._valid.spec.effect,
            version=self._valid.spec.version,
            fingerprint=fingerprint,
            connection_id=self._valid.connection_id,
            last_unknown=self._precedent.last_unknown,
            last_done=self._precedent.last_done,
            unknown_calls=tuple(sorted(self._precedent.unknown_calls)),
            approver=next((role for role in self._ruling.approvers if role not in approved_as), None),
            needs_another=self._ruling.needs_another,
            approved_as=approved_as,
        )

    async def _fingerprint(self, approval: Approval | None = None) -> str | Settle | None:
        call, spec = self._valid.call, self._valid.spec
        try:
            return await fingerprint_of(
                spec, self._call_context.probe(spec, call, approval.arguments if approval else None)
            )
        except ToolError as error:
            secrets = (*secret_arguments(call), *self._call_context.secrets)
            message = bound_message(str(error) or type(error).__name__, secrets, spec.untrusted)
            # Whatever came of the look, the call itself has not run.
            code = ToolError.code if isinstance(error, OutcomeUnknown) else error.code
            return Settle(failed(call, code, message, untrusted=spec.untrusted), final=False)
        except Exception as error:
            logger.warning("the fingerprint of tool %s failed: %s", spec.name, type(error).__name__)
            message = f"The tool {spec.name} could not look at its target, and was not run."
            return Settle(failed(call, "internal_error", message, fault=True), final=False)

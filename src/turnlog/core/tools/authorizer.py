"""The authorizer: decides whether one open call runs, asks for approval, waits, or ends without running.

The order of the checks is part of the guarantees: validation, then deduplication, then rights, rules and approvals.
"""

import logging
from dataclasses import replace

from turnlog.core.config.loader import suggest
from turnlog.core.log.events import CallClaim, Permit, ToolCallFailed, ToolCallRerun, ToolCallResumed, ToolCallStarted
from turnlog.core.log.state import CallState
from turnlog.core.provenance.source_history import Provenance
from turnlog.core.schemas.threads import ErrorInfo
from turnlog.core.store import connection_credentials, steps
from turnlog.core.store.calls import call_history, rule_state
from turnlog.core.store.connection_credentials import ConnectionRow
from turnlog.core.store.sql import Tx, Work
from turnlog.core.store.turn_writer import Interrupted
from turnlog.core.tools import approval_checks, credentials, deduplication, jobs, preflight
from turnlog.core.tools.argument_masking import secret_arguments
from turnlog.core.tools.authorizer_decisions import (
    AskDecision,
    CallDecision,
    RunDecision,
    SettleDecision,
    ValidatedCall,
    WaitDecision,
    failed,
    unknown,
)
from turnlog.core.tools.call_context import CallContext
from turnlog.core.tools.credentials import KEY_VARIABLE, DecryptionFailed
from turnlog.core.tools.input_schemas import same_constraints
from turnlog.core.tools.mask_guard import MASK_WRITTEN_BACK, writes_back_a_mask
from turnlog.core.tools.policy import PolicyDecision, PolicyInput
from turnlog.core.tools.reconciliation import in_turn
from turnlog.core.tools.redaction import redact_text
from turnlog.core.tools.spec import CONNECTION_ARGUMENT, BadArguments, ToolSpec
from turnlog.util.ids import new_id
from turnlog.util.json_text import JsonObject
from turnlog.util.large_values import in_thread_if_large

logger = logging.getLogger(__name__)

RIGHTS_RULE = "rights"


class CallAuthorizer:
    def __init__(self, call_context: CallContext) -> None:
        self._call_context, self._catalog, self._disabled = call_context, call_context.catalog, call_context.disabled
        self._writer, self._turn = call_context.writer, call_context.writer.state
        self._policy, self._resolver = call_context.tool_runtime.policy, call_context.tool_runtime.resolver

    async def decide(self, call: CallState) -> CallDecision:
        if call.is_asking or call.plan:
            return WaitDecision()
        if call.job_id:
            spec = self._resolver.declared.specs.get(call.tool)
            return await jobs.decide(self._writer, call, spec, self._call_context.secrets)
        if call.waiting:
            return await self._resume_after_input(call)
        if call.is_reconcilable:
            return await in_turn.decide(self._call_context, call, self._authorize_rerun)
        if call.started:
            return await self._recover(call)
        if call.resolution and call.resolution.decision != "approve":
            return self._not_approved(call)
        validated = await self._validate(call)
        if isinstance(validated, SettleDecision):
            return validated
        if await writes_back_a_mask(self._writer, validated):
            return SettleDecision(failed(call, "invalid_input", MASK_WRITTEN_BACK))
        no_new_duplicate = await deduplication.wait_for_duplicates(self._writer, validated)
        earlier = await self._earlier_run(validated)
        # A replay comes before the rules, because the effect has already happened.
        if earlier and not validated.spec.repeatable:
            if result := await deduplication.replay(self._writer, validated, earlier):
                return SettleDecision(result, final=False)
            if self._is_waiting_on_job(earlier):
                return WaitDecision(on_job=True)
        # A retry of a call with an unknown outcome keeps its idempotency key, so the service can deduplicate it.
        decision = await self._authorize(validated, key=earlier.key if earlier and earlier.state == "unknown" else None)
        if (
            isinstance(decision, AskDecision)
            and no_new_duplicate
            and not await self._writer.store.read(no_new_duplicate)
        ):
            return await self.decide(call)  # the reason to ask may be a duplicate that is about to end
        return decision.only_if(no_new_duplicate) if isinstance(decision, RunDecision) else decision

    async def permission(self, call: CallState, spec: ToolSpec) -> CallDecision:
        """Authorize a call that another program will run. It has no contract to check and no result to replay.

        It cannot be deferred, because the request ends with that program's process.
        """
        if call.is_asking:
            return WaitDecision()
        if call.resolution and call.resolution.decision != "approve":
            return self._not_approved(call)
        return await self._authorize(ValidatedCall(call, spec, call.arguments, None), key=None, can_defer=False)

    def _is_waiting_on_job(self, claim: call_history.ClaimRow) -> bool:
        """Whether the claim belongs to a job call of this turn, including one whose result is staged but not stored."""
        starts = (call.started for call in self._turn.calls.values() if call.started and call.job_id)
        return claim.state == "started" and any(claim.key == (start.key or start.call_id) for start in starts)

    async def _resume_after_input(self, call: CallState) -> CallDecision:
        """Resume a call whose question is resolved. It was authorized before it asked, and an answer grants nothing."""
        assert call.waiting and call.resolution
        if call.resolution.decision != "approve" and not call.waiting.hears_refusal:
            return self._not_approved(call)
        validated = self._lacks_right(call) if self._call_context.missing_right else await self._validate(call)
        rerun = (
            validated
            if isinstance(validated, SettleDecision)
            else self._with_credential(validated, ToolCallResumed(call_id=call.call_id))
        )
        if not (isinstance(rerun, SettleDecision) and call.may_have_acted):
            return rerun
        if call.is_reconcilable:
            return in_turn.end_held_attempt(self._writer, call)
        return SettleDecision(unknown(call, "The call could not go on after its question."))

    async def _recover(self, call: CallState) -> CallDecision:
        """Recover a claim that a crash left open. A write that cannot rerun ends as unknown, never as refused."""
        assert call.started
        validated = await self._validate(call)
        if self._call_context.missing_right:
            validated = self._lacks_right(call)
        rerun = validated if isinstance(validated, SettleDecision) else self._with_credential(validated, None)
        if call.started.effect == "read":
            return rerun
        same_account = isinstance(validated, ValidatedCall) and validated.connection_id == call.started.connection_id
        if isinstance(rerun, RunDecision) and call.started.idempotent and rerun.spec.idempotent and same_account:
            return rerun
        return SettleDecision(unknown(call, "The server stopped while this call ran."))

    async def _authorize_rerun(self, call: CallState) -> RunDecision | ToolCallFailed:
        """Authorize a started call again, under the current rights and rules. It cannot ask for another approval."""
        assert call.started
        validated = await self._validate(call)
        if isinstance(validated, SettleDecision):
            decision: CallDecision = validated
        elif validated.spec.reconcile is None:
            decision = _tool_changed(call)
        else:
            was_retried = deduplication.retried_under_another_key(self._writer, validated)
            if await self._writer.store.read(was_retried):
                return failed(call, "conflict", "The same call has been made under another key since.")
            no_new_duplicate = await deduplication.wait_for_duplicates(self._writer, validated)
            latest = await self._earlier_run(validated)
            if latest and latest.call_id != call.call_id and not validated.spec.repeatable:
                return failed(call, "conflict", "Another step has made the same call since.")
            decision = await self._authorize(validated, key=None)
            if isinstance(decision, RunDecision):
                return decision.only_if(no_new_duplicate).only_if(lambda tx: not was_retried(tx))
        if isinstance(decision, SettleDecision) and isinstance(decision.result, ToolCallFailed):
            return decision.result
        return failed(call, "denied", "It now needs a new approval. Make it again if it is still right.")

    def _not_approved(self, call: CallState) -> SettleDecision:
        assert call.resolution
        if call.resolution.decision == "reject":
            reason = f" Their reason: {call.resolution.reason}" if call.resolution.reason else ""
            what = "declined to answer this call's question" if call.waiting else "rejected this call"
            return SettleDecision(failed(call, "rejected", f"A person {what}. Do not make it again.{reason}"))
        if call.resolution.decision == "expire":
            return SettleDecision(failed(call, "expired", "Nobody answered in time, so this call did nothing."))
        return SettleDecision(failed(call, "cancelled", "The turn was stopped, and this call was not run."))

    async def _validate(self, call: CallState) -> ValidatedCall | SettleDecision:
        contract = self._catalog.contracts.get(call.tool)
        spec = await self._find(call.tool) if contract else None
        if call.tool in self._disabled:
            return SettleDecision(failed(call, "tool_unavailable", f"The tool {call.tool} has been switched off."))
        if spec is None or contract is None:
            hint = "" if contract else suggest(call.tool, (tool.name for tool in self._catalog.definitions()))
            return SettleDecision(failed(call, "tool_unavailable", f"There is no tool {call.tool!r}. {hint}".strip()))
        expected = call.approval.terms if call.approval else contract
        if (spec.version, spec.effect) != (expected.version, expected.effect):
            return _tool_changed(call)
        try:
            if call.detail.unreadable:
                raise BadArguments(call.detail.unreadable)
            arguments = await spec.checked(call.arguments)
        except BadArguments as error:
            # The model is not at fault if the arguments were accepted earlier, or were written for another schema.
            is_new = spec.schema_hash != contract.schema_hash
            was_valid = call.approval or (is_new and not same_constraints(spec.input_schema, contract.input_schema))
            message = redact_text(str(error), secret_arguments(call))
            return _tool_changed(call) if was_valid else SettleDecision(failed(call, error.code, message))
        validated = ValidatedCall(call, spec, arguments, await self._connection(spec, call, arguments))
        if spec.effect != "read":
            await in_thread_if_large(arguments, lambda: validated.identity)  # it is cached
        return validated

    async def _find(self, name: str) -> ToolSpec | None:
        if spec := self._resolver.find_declared(self._call_context.caller, name):
            return spec
        try:
            # Listing an MCP server's tools can take a while, for example after a restart.
            lookup = self._resolver.find(self._call_context.caller, name)
            return await self._writer.until_cancelled(lookup, self._writer.remaining_s)
        except Interrupted:
            return None

    async def _connection(self, spec: ToolSpec, call: CallState, args: JsonObject) -> ConnectionRow | ErrorInfo | None:
        if spec.connection is None:
            return None
        usable = await self._writer.store.read(connection_credentials.usable_by, self._call_context.caller)
        wanted = call.started.connection_id if call.started else args.get(CONNECTION_ARGUMENT)
        return credentials.choose(usable, spec.connection, wanted)

    async def _earlier_run(self, validated: ValidatedCall) -> call_history.ClaimRow | None:
        if validated.spec.effect == "read":
            return None
        writer, same = self._writer, (validated.identity, validated.connection_id)
        attempt_id = self._turn.turn_id if self._turn.command.step else None
        if attempt_id:
            where = writer.root, writer.thread_key, attempt_id
            if earlier := await writer.store.read(steps.done_in_earlier_attempt, *where, *same):
                return earlier
        # A later write cannot undo a job, so a job is deduplicated like a send.
        effect = "send" if validated.spec.waits_for else validated.spec.effect
        return await writer.store.read(call_history.earlier_run, writer.root, effect, *same, attempt_id)

    async def _authorize(self, validated: ValidatedCall, key: str | None, *, can_defer: bool = True) -> CallDecision:
        call = validated.call
        if self._call_context.missing_right:
            return self._lacks_right(call)
        policy_decision, amounts, recheck = await self._apply_policy(validated)
        rule, readings = policy_decision.rule, policy_decision.readings
        if policy_decision.action == "deny":
            message = f"{denial_by(rule)} {policy_decision.reason or ''}".strip()
            return SettleDecision(failed(call, "denied", message, rule=rule, readings=readings), final=False)
        if policy_decision.action == "defer" and not can_defer:
            policy_decision = replace(policy_decision, action="ask")
        permit = await approval_checks.check_approval(self._call_context, validated, policy_decision)
        if not isinstance(permit, str):
            return permit
        if call.started:
            start: CallClaim = ToolCallRerun(call_id=call.call_id, tool=call.tool, rule=rule, readings=readings)
        else:
            start = self._first_claim(validated, policy_decision, permit, key)
            if recheck:
                start = start.model_copy(update={"counted": True, "amounts": amounts})
        decision = self._with_credential(validated, start)
        if permit == "thread" and isinstance(decision, RunDecision):
            is_covered = await approval_checks.allowance_check(self._call_context, validated, "policy", policy_decision)
            decision = decision.only_if(is_covered, runs_alone=False)
        return decision.only_if(recheck) if isinstance(decision, RunDecision) else decision

    def _first_claim(
        self, validated: ValidatedCall, policy_decision: PolicyDecision, permit: Permit, key: str | None
    ) -> ToolCallStarted:
        call, spec = validated.call, validated.spec
        return ToolCallStarted(
            call_id=call.call_id,
            tool=call.tool,
            effect=spec.effect,
            rule=policy_decision.rule,
            readings=policy_decision.readings,
            permit=permit,
            identity=None if spec.effect == "read" else validated.identity,
            idempotent=spec.idempotent,
            key=key,
            root=self._turn.command.root,
            connection_id=validated.connection_id,
            job_id=new_id("job") if spec.waits_for else None,
            provider=spec.waits_for,
            metered=spec.metered,
            max_cost_nano_usd=spec.max_cost_nano_usd,
            version=spec.version if spec.reconcile else None,
        )

    def _lacks_right(self, call: CallState) -> SettleDecision:
        message = f"The user does not have the right {self._call_context.missing_right!r}, which this call needs."
        return SettleDecision(failed(call, "denied", message, rule=RIGHTS_RULE))

    async def _apply_policy(self, validated: ValidatedCall) -> tuple[PolicyDecision, dict[str, str], Work[bool] | None]:
        """The rules' decision, the call's amounts and, if it reads tallies, a check for the claim's transaction."""
        spec, caller, turn, root = validated.spec, self._call_context.caller, self._turn, self._writer.root
        facts, recorded_facts = {}, {}
        if names := self._policy.facts_needed(spec):
            facts = await preflight.facts_of(spec, names, self._call_context.preflight_runner(spec, validated.call))
            secrets = (*secret_arguments(validated.call), *self._call_context.secrets)
            check = self._call_context.content_check(validated.call)
            recorded_facts = await preflight.facts_to_record(facts, secrets, check)
        provenance = await self._provenance_for_rules(validated)
        source, origin, call_id = turn.command.source, turn.command.origin_source, validated.call.call_id
        case = PolicyInput(spec, validated.arguments, caller, source, turn.agent, facts, provenance, call_id, origin)
        evaluation = await self._policy.run(case, lambda: self._policy.evaluation_of(case))
        scope = rule_state.CallScope(caller, spec.effect, root.thread_key, root.turn_id, call_id)
        uses_tallies = evaluation.uses_tallies
        tallies = await self._writer.store.read(evaluation.tally, scope) if uses_tallies else rule_state.Tallies()
        first = await self._policy.run(case, lambda: evaluation.decide(tallies, recorded_facts))
        if not uses_tallies:
            return first, {}, None

        def recheck(tx: Tx) -> bool:
            rule_state.lock_counts(tx, caller.org_id)
            if not evaluation.is_quick_to_repeat(tallies, latest_tallies := evaluation.tally(tx, scope)):
                return False
            latest = evaluation.decide(latest_tallies, recorded_facts)
            if first.readings and latest.readings:
                first.readings.counts, first.readings.totals = latest.readings.counts, latest.readings.totals
            return latest == first

        return first, evaluation.amounts, recheck

    async def _provenance_for_rules(self, validated: ValidatedCall) -> Provenance:
        covering = self._policy.rules_for(validated.spec)
        if covering.reads_origins:
            return await approval_checks.provenance_of(self._call_context, validated)
        return Provenance(
            covering.reads_thread and (await self._call_context.source_history(validated.call)).is_untrusted
        )

    def _with_credential(self, validated: ValidatedCall, start: CallClaim | None) -> RunDecision | SettleDecision:
        connection = validated.connection
        if connection is None:
            return RunDecision(validated.spec, start)
        if isinstance(connection, ErrorInfo):
            return SettleDecision(failed(validated.call, connection.code, connection.message))
        try:
            credential = self._call_context.tool_runtime.vault.decrypt(
                connection.sealed or b"", connection.connection_id
            )
        except DecryptionFailed:
            logger.error("no key decrypts connection %s. Was %s changed?", connection.connection_id, KEY_VARIABLE)
            message = f"The credential for {connection.provider} cannot be decrypted."
            return SettleDecision(failed(validated.call, "internal_error", message, fault=True))
        return RunDecision(validated.spec, start, connection, credential)


def denial_by(rule: str) -> str:
    """How a rule's denial begins. In the log, only this tells it from a call for which nobody could be asked."""
    return f"The rule {rule} does not allow this call."


def _tool_changed(call: CallState) -> SettleDecision:
    return SettleDecision(failed(call, "tool_changed", f"The tool {call.tool} has changed since it was offered."))

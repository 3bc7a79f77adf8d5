"""Decides what is to become of one open call. The order of the checks is part of the guarantee."""

import logging

from turnlog.core.config.loader import suggest
from turnlog.core.log.events import ToolCallResumed, ToolCallStarted
from turnlog.core.log.state import CallState
from turnlog.core.schemas.threads import ErrorInfo
from turnlog.core.store import steps
from turnlog.core.store.calls import claims, connections, counts
from turnlog.core.store.calls.connections import ConnectionRow
from turnlog.core.store.sql import Tx, Work
from turnlog.core.store.turn_writer import Interrupted
from turnlog.core.tools import approvals, credentials, deduplication, jobs, probes
from turnlog.core.tools.argument_masking import secret_arguments
from turnlog.core.tools.call_context import CallContext
from turnlog.core.tools.credentials import KEY_VARIABLE, DecryptionFailed
from turnlog.core.tools.mask_guard import MASK_WRITTEN_BACK, writes_back_a_mask
from turnlog.core.tools.policy import Case, PolicyDecision
from turnlog.core.tools.redaction import redact_text
from turnlog.core.tools.spec import CONNECTION_ARGUMENT, BadArguments, ToolSpec
from turnlog.core.tools.verdicts import Ask, Candidate, Run, Settle, Verdict, Wait, failed, unknown
from turnlog.util.ids import new_id
from turnlog.util.json_text import JsonObject

logger = logging.getLogger(__name__)

RIGHTS_RULE = "rights"


class CallAuthorizer:
    def __init__(self, call_context: CallContext) -> None:
        self._call_context, self._catalog, self._disabled = call_context, call_context.catalog, call_context.disabled
        self._writer, self._turn, self._policy = (
            call_context.writer,
            call_context.writer.state,
            call_context.tool_runtime.policy,
        )

    async def verdict(self, call: CallState) -> Verdict:
        if call.is_asking or call.plan:
            return Wait()
        if call.job_id:
            spec = self._call_context.tool_runtime.resolver.declared.specs.get(call.tool)
            return await jobs.verdict(self._writer, call, spec, self._call_context.secrets)
        if call.waiting:
            return await self._continue(call)
        if call.started:
            return await self._resume(call)
        if call.resolution and call.resolution.decision != "approve":
            return self._turned_down(call)
        valid = await self._validate(call)
        if isinstance(valid, Settle):
            return valid
        if await writes_back_a_mask(self._writer, valid):
            return Settle(failed(call, "invalid_input", MASK_WRITTEN_BACK))
        is_unrivalled = await deduplication.outwait_rivals(self._writer, valid)
        earlier = await self._earlier_run(valid)
        # What already happened is not for policy to decide again.
        if (
            earlier
            and not valid.spec.repeatable
            and (result := await deduplication.replay(self._writer, call, earlier))
        ):
            return Settle(result, final=False)
        if earlier and not valid.spec.repeatable and self._is_parked_on_job(earlier):
            return Wait(on_job=True)
        # A second try at an unknown call keeps its key, so that a service which honours keys still acts once.
        verdict = await self._authorise(valid, key=earlier.key if earlier and earlier.state == "unknown" else None)
        if isinstance(verdict, Ask) and is_unrivalled and not await self._writer.store.read(is_unrivalled):
            return await self.verdict(call)  # the doubt may be a rival that is about to end
        return verdict.only_if(is_unrivalled) if isinstance(verdict, Run) else verdict

    async def permission(self, call: CallState, spec: ToolSpec) -> Verdict:
        """For a call that another program is to make. It has no contract to check, and no result to replay."""
        if call.is_asking:
            return Wait()
        if call.resolution and call.resolution.decision != "approve":
            return self._turned_down(call)
        return await self._authorise(Candidate(call, spec, call.arguments, None), key=None)

    def _is_parked_on_job(self, claim: claims.Claim) -> bool:
        """Also one whose result is staged, and has yet to be stored."""
        starts = (call.started for call in self._turn.calls.values() if call.started and call.job_id)
        return claim.state == "started" and any(claim.key == (start.key or start.call_id) for start in starts)

    async def _continue(self, call: CallState) -> Verdict:
        """Go on with a call whose question is settled. It was allowed before it asked, and the answer adds nothing."""
        assert call.waiting and call.resolution
        if call.resolution.decision != "approve" and not call.waiting.hears_refusal:
            return self._turned_down(call)
        valid = self._lacks_right(call) if self._call_context.lacking_right else await self._validate(call)
        again = valid if isinstance(valid, Settle) else self._connect(valid, ToolCallResumed(call_id=call.call_id))
        if isinstance(again, Settle) and call.may_have_acted:
            return Settle(unknown(call, "The call could not go on after its question."))
        return again

    async def _resume(self, call: CallState) -> Verdict:
        """Settle a claim that a crash left open. Whatever stands in its way now, it must not read as a refusal."""
        assert call.started
        valid = await self._validate(call)
        if self._call_context.lacking_right:
            valid = self._lacks_right(call)
        again = valid if isinstance(valid, Settle) else self._connect(valid, None)
        if call.started.effect == "read":
            return again
        same_account = isinstance(valid, Candidate) and valid.connection_id == call.started.connection_id
        if isinstance(again, Run) and call.started.idempotent and again.spec.idempotent and same_account:
            return again
        return Settle(unknown(call, "The server stopped while this call ran."))

    def _turned_down(self, call: CallState) -> Settle:
        assert call.resolution
        if call.resolution.decision == "reject":
            reason = f" Their reason: {call.resolution.reason}" if call.resolution.reason else ""
            what = "declined to answer this call's question" if call.waiting else "rejected this call"
            return Settle(failed(call, "rejected", f"A person {what}. Do not make it again.{reason}"))
        if call.resolution.decision == "expire":
            return Settle(failed(call, "expired", "Nobody answered in time, so this call did nothing."))
        return Settle(failed(call, "cancelled", "The turn was stopped, and this call was not run."))

    async def _validate(self, call: CallState) -> Candidate | Settle:
        contract = self._catalog.contracts.get(call.tool)
        spec = await self._find(call.tool) if contract else None
        if call.tool in self._disabled:
            return Settle(failed(call, "tool_unavailable", f"The tool {call.tool} has been switched off."))
        if spec is None or contract is None:
            hint = "" if contract else suggest(call.tool, (tool.name for tool in self._catalog.definitions()))
            return Settle(failed(call, "tool_unavailable", f"There is no tool {call.tool!r}. {hint}".strip()))
        agreed = call.approval.terms if call.approval else contract
        if (spec.version, spec.effect) != (agreed.version, agreed.effect):
            return _changed(call)
        try:
            if call.detail.unreadable:
                raise BadArguments(call.detail.unreadable)
            arguments = spec.check(call.arguments)
        except BadArguments as fault:
            # Arguments that were once accepted, or that were made for another schema, are not the model's mistake.
            was_valid = call.approval or spec.schema_hash != contract.schema_hash
            message = redact_text(str(fault), secret_arguments(call))
            return _changed(call) if was_valid else Settle(failed(call, fault.code, message))
        return Candidate(call, spec, arguments, await self._connection(spec, call, arguments))

    async def _find(self, name: str) -> ToolSpec | None:
        resolver = self._call_context.tool_runtime.resolver
        if spec := resolver.declared.specs.get(name):
            return spec
        try:
            # Another server's tool may take a while to be listed, as after a restart.
            return await self._writer.until_cancelled(
                resolver.find(self._call_context.caller, name), self._writer.remaining_s
            )
        except Interrupted:
            return None

    async def _connection(self, spec: ToolSpec, call: CallState, args: JsonObject) -> ConnectionRow | ErrorInfo | None:
        if spec.connection is None:
            return None
        usable = await self._writer.store.read(connections.usable_by, self._call_context.caller)
        wanted = call.started.connection_id if call.started else args.get(CONNECTION_ARGUMENT)
        return credentials.choose(usable, spec.connection, wanted)

    async def _earlier_run(self, valid: Candidate) -> claims.Claim | None:
        if valid.spec.effect == "read":
            return None
        writer, same = self._writer, (valid.identity, valid.connection_id)
        attempt_id = self._turn.turn_id if self._turn.command.step else None
        if attempt_id:
            where = writer.root, writer.thread_key, attempt_id
            if earlier := await writer.store.read(steps.done_in_earlier_attempt, *where, *same):
                return earlier
        # No later write undoes a job, so one is never worth starting again.
        effect = "send" if valid.spec.waits_for else valid.spec.effect
        return await writer.store.read(claims.earlier_run, writer.root, effect, *same, attempt_id)

    async def _authorise(self, valid: Candidate, key: str | None) -> Verdict:
        call, spec = valid.call, valid.spec
        if self._call_context.lacking_right:
            return self._lacks_right(call)
        ruling, still_right = await self._rule_on(valid)
        if ruling.action == "deny":
            message = f"The rule {ruling.rule} does not allow this call. {ruling.reason or ''}".strip()
            return Settle(failed(call, "denied", message, rule=ruling.rule), final=False)
        permit = await approvals.permit_for(self._call_context, valid, ruling)
        if not isinstance(permit, str):
            return permit
        start = ToolCallStarted(
            call_id=call.call_id,
            tool=call.tool,
            effect=spec.effect,
            rule=ruling.rule,
            permit=permit,
            identity=None if spec.effect == "read" else valid.identity,
            idempotent=spec.idempotent,
            key=key,
            root=self._turn.command.root,
            connection_id=valid.connection_id,
            job_id=new_id("job") if spec.waits_for else None,
            provider=spec.waits_for,
            metered=spec.metered,
            max_cost_nano_usd=spec.max_cost_nano_usd,
            counted=still_right is not None,
        )
        verdict = self._connect(valid, start)
        return verdict.only_if(still_right) if isinstance(verdict, Run) else verdict

    def _lacks_right(self, call: CallState) -> Settle:
        message = f"The user does not have the right {self._call_context.lacking_right!r}, which this call needs."
        return Settle(failed(call, "denied", message, rule=RIGHTS_RULE))

    async def _rule_on(self, valid: Candidate) -> tuple[PolicyDecision, Work[bool] | None]:
        """The ruling; and, if it rests on counts, a check of it to be made in the claim's own transaction."""
        spec, caller, turn, root = valid.spec, self._call_context.caller, self._turn, self._writer.root
        facts = {}
        if names := self._policy.facts_needed(spec):
            facts = await probes.facts_of(spec, names, self._call_context.probe(spec, valid.call))
        case = Case(spec, valid.arguments, caller, turn.command.source, turn.opening.agent or "", facts)
        if not (needed := self._policy.counts_needed(spec)):
            return self._policy.decide(case, {}), None

        def tally(tx: Tx) -> counts.Tallies:
            return counts.tally(tx, needed, spec.effect, caller, root.thread_key, root.turn_id)

        ruling = self._policy.decide(case, await self._writer.store.read(tally))

        def still_right(tx: Tx) -> bool:
            counts.lock(tx, caller.org_id)
            return self._policy.decide(case, tally(tx)) == ruling

        return ruling, still_right

    def _connect(self, valid: Candidate, start: ToolCallStarted | ToolCallResumed | None) -> Run | Settle:
        connection = valid.connection
        if connection is None:
            return Run(valid.spec, start)
        if isinstance(connection, ErrorInfo):
            return Settle(failed(valid.call, connection.code, connection.message))
        try:
            credential = self._call_context.tool_runtime.vault.open(connection.sealed or b"", connection.connection_id)
        except DecryptionFailed:
            logger.error("no key opens connection %s. Was %s changed?", connection.connection_id, KEY_VARIABLE)
            message = f"The credential for {connection.provider} cannot be decrypted."
            return Settle(failed(valid.call, "internal_error", message, fault=True))
        return Run(valid.spec, start, connection, credential)


def _changed(call: CallState) -> Settle:
    return Settle(failed(call, "tool_changed", f"The tool {call.tool} has changed since it was offered."))

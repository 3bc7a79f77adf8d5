"""The service for listing and deciding inputs: one's own, those that one's role approves, and any for an operator."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Literal

from turnlog.core.errors import Problem, ResourceNotFound, StoreDamaged
from turnlog.core.identifiers import parse_cursor, require_valid_id
from turnlog.core.identity.caller import Caller, require
from turnlog.core.identity.rights import ADMIN, CHAT, agent_right
from turnlog.core.log.cli_events import CLI_TOOL_PREFIX
from turnlog.core.log.events import InputRequested, InputResolved
from turnlog.core.log.state import TurnState
from turnlog.core.schemas.sharing import OWN, OwnerFilter
from turnlog.core.schemas.tools import NEVER, Input, InputPage, InputStatus, RecordedOutcome, Resolution
from turnlog.core.store import history, turns
from turnlog.core.store.calls import decisions, input_queries, outcomes, rule_state, standing_approvals
from turnlog.core.store.calls.input_queries import InputRow, InputScope
from turnlog.core.store.calls.standing_approvals import AskingCall
from turnlog.core.store.content import artifacts, prompts
from turnlog.core.store.identity import cross_user, outside_groups, shares
from turnlog.core.store.row_types import TurnRow
from turnlog.core.store.sql import Tx
from turnlog.core.store.store import Store
from turnlog.core.threads.effects import recorded_outcome
from turnlog.core.threads.thread_access import ThreadAccess, operator_can_access
from turnlog.core.threads.visibility import VisibilityFilter
from turnlog.core.tools.argument_coercion import ArgumentCoercer
from turnlog.core.tools.argument_masking import masked_arguments, restore_masked
from turnlog.core.tools.catalog import ToolCatalog
from turnlog.core.tools.questions import blank_required_field
from turnlog.core.tools.resolver import ToolResolver
from turnlog.core.tools.spec import BadArguments
from turnlog.util.json_schema_process import SchemaChecker, SchemaUnusable
from turnlog.util.json_text import JsonObject, decode, digest
from turnlog.util.large_values import in_thread_if_large
from turnlog.util.timestamps import rfc3339

_EMPTY_CALL_FIELDS: JsonObject = {"call_id": "", "tool": "", "arguments": {}, "preview": None, "rule": ""}
_RESTORED = {**_EMPTY_CALL_FIELDS, "kind": "restored", "why": "question", "expires_at": NEVER}


class InputService:
    def __init__(
        self, store: Store, resolver: ToolResolver, schemas: SchemaChecker, models: decisions.ModelsByAgent
    ) -> None:
        self._store, self._resolver, self._schemas, self._models = store, resolver, schemas, models
        self._thread_access = ThreadAccess(store)

    async def list(
        self,
        caller: Caller,
        status: InputStatus,
        thread_id: str | None,
        cursor: str | None,
        limit: int,
        owner_filter: OwnerFilter = OWN,
    ) -> InputPage:
        after = parse_cursor(cursor, 3) if cursor else input_queries.OLDEST
        thread_id = thread_id and require_valid_id("thread", thread_id)
        if owner_filter.is_other_user(caller):
            scope = InputScope(owner_filter.org_for(caller), owner_filter.owner, thread_id=thread_id)
            await self._thread_access.as_operator(
                caller, scope.org_id, "listed", what="inputs", user_id=owner_filter.owner
            )
        else:
            # A thread's id names one of the caller's own.
            approves = CHAT in caller.rights and not thread_id and owner_filter == OWN
            scope = InputScope(caller.org_id, caller.user_id, caller.role if approves else None, thread_id)
        rows, next_cursor = await self._store.read(input_queries.page, scope, status, after, limit)
        found = await self._store.read(_resources, caller, owner_filter, rows) if rows else []
        return InputPage(inputs=found, has_more=bool(next_cursor), next_cursor=next_cursor)

    async def get(
        self, caller: Caller, input_id: str, owner_filter: OwnerFilter = OWN, *, with_schema: bool = False
    ) -> Input:
        """The input with its full arguments, since an approver cannot open the thread's artifacts."""
        row = await self._find(caller, input_id, owner_filter)
        if not (row.asked.is_requested_by(caller) or row.asked.is_assigned_to(caller)):
            await self._audit_operator(caller, row, "read", what="input")
        found = await self._store.read_in_thread(_with_resolution, caller, owner_filter, row, whole=True)
        if with_schema and found.kind == "approval" and found.can_approve:
            schemas = await self._store.read_in_thread(_offered_schemas, row)
            return found.model_copy(update={"input_schema": next(iter(schemas), None)})
        return found

    async def decide(
        self,
        caller: Caller,
        input_id: str,
        decision: Literal["approve", "reject"],
        *,
        content: JsonObject | None = None,
        reason: str | None = None,
        remember: bool = False,
        owner_filter: OwnerFilter = OWN,
    ) -> Input:
        asked = await self._find(caller, input_id, owner_filter)
        await self._authorize(caller, asked, decision)
        if remember and asked.approver:
            raise Problem(422, "invalid_request", "`remember` cannot be used for a call that needs an approver.")
        if remember and (decision != "approve" or asked.deferred or asked.kind != "approval"):
            raise Problem(422, "invalid_request", "`remember` only approves a call that is not deferred.")
        if decision == "approve" and content is not None and asked.tool.startswith(CLI_TOOL_PREFIX):
            raise Problem(
                422, "invalid_request", "A coding CLI's call cannot be edited. Reject it, and say what to do."
            )
        edited = shown = filled_in = shown_answer = None
        if asked.kind == "restored":
            if content:
                raise Problem(422, "invalid_request", "A restored turn is resumed or stopped. It takes no `content`.")
        elif decision == "approve" and asked.kind != "approval":
            filled_in, shown_answer = await self._validate_answer(asked, content or {})
        elif decision == "approve" and content is not None:
            edited, shown = await self._edit(caller, asked, content)
        answer = InputResolved(
            input_id=input_id,
            call_id=asked.call_id,
            tool=asked.tool,
            decision=decision,
            by=caller.user_id,
            by_org_id=None if caller.org_id == asked.org_id else caller.org_id,
            reason=reason or None,
            remember=remember,
            arguments=shown,
            edited=edited,
            answer=shown_answer,
            exact_answer=filled_in,
        )
        asked, was_applied = await self._store.write(decisions.decide, answer, self._models)
        settled = await self._store.read_in_thread(_with_resolution, caller, owner_filter, asked)
        if not was_applied:
            raise Problem(409, "input_settled", f"This input was settled otherwise: it is {_describe(settled)}.")
        return settled

    async def run_after_all(self, caller: Caller, input_id: str) -> tuple[TurnRow, bool]:
        """Run a call that was not approved in time. It starts a turn, so it needs the requester's own approval."""
        asked = await self._find(caller, input_id, OWN)
        if not asked.asked.is_requested_by(caller):
            raise Problem(403, "forbidden", "Only the user who asked can run a call after all.")
        if asked.tool.startswith(CLI_TOOL_PREFIX):
            raise Problem(409, "not_runnable", "Only its coding CLI can make this call. Ask it to, in a message.")
        require(caller, CHAT)
        require(caller, agent_right((await self._store.read_in_thread(_turn_when_asked, asked)).agent))
        if not asked.asked.can_be_approved_by(caller):
            raise _approver_required(asked)
        await self._authorize(caller, asked, "approve")
        return await self._store.write(decisions.override_rejection, caller, input_id, self._models)

    async def expire_overdue(self) -> None:
        for input_id in await self._store.read(input_queries.overdue):
            with suppress(ResourceNotFound):
                await self._store.write(decisions.expire, input_id)

    async def _find(self, caller: Caller, input_id: str, owner_filter: OwnerFilter) -> InputRow:
        row = await self._store.read(input_queries.get, require_valid_id("input", input_id))
        if not (row.asked.is_assigned_to(caller) or _is_accessible(caller, owner_filter, row)):
            raise ResourceNotFound("input", input_id)
        return row

    async def _authorize(self, caller: Caller, row: InputRow, decision: str) -> None:
        asked = row.asked
        if asked.is_requested_by(caller):
            require(caller, CHAT)
            # A user can always reject their own call, and a settled input accepts no decision anyway.
            if decision == "reject" or (row.status != "pending" and not asked.can_be_approved_by(caller)):
                return
        if not asked.can_be_approved_by(caller):
            raise _approver_required(row)
        if not asked.is_assigned_to(caller):
            await self._audit_operator(caller, row, "decided", decision=decision)

    async def _audit_operator(self, caller: Caller, row: InputRow, action: str, **detail: str) -> None:
        named = {"user_id": row.user_id, "thread_key": row.thread_key, "input_id": row.input_id}
        await self._thread_access.as_operator(caller, row.org_id, action, **named, **detail)

    async def _validate_answer(self, asked: InputRow, content: JsonObject) -> tuple[JsonObject, JsonObject]:
        """Validate a form's answer. Returns it with the form's defaults, and its masked copy."""
        request = await self._store.read(history.event_at, asked.thread_key, asked.seq)
        form = (request.form if isinstance(request, InputRequested) else None) or {"properties": {}}
        fields = form.get("properties", {})
        defaults = {name: field["default"] for name, field in fields.items() if "default" in field}
        answer = defaults | {name: value for name, value in content.items() if value is not None}
        try:
            unknown = answer.keys() - fields.keys()
            problem = f"It has no field {min(unknown)[:100]!r}." if unknown else None
            problem = problem or (await self._schemas.plain_value_problem(answer, form) if fields else None)
            if not problem and (blank := blank_required_field(answer, form)) is not None:
                problem = f"The field {blank[:100]!r} is required, and cannot be blank."
        except SchemaUnusable as error:
            problem = f"It cannot be checked, since {error}."
        if problem and asked.status == "pending":
            raise Problem(422, "invalid_input", f"The answer does not fit the form. {problem}")
        return answer, masked_arguments(answer, form)

    async def _edit(
        self, caller: Caller, asked: InputRow, content: JsonObject
    ) -> tuple[JsonObject, JsonObject] | tuple[None, None]:
        """The edited arguments and their masked copy, or two Nones if the arguments are unchanged."""
        call = await self._store.read_in_thread(decisions.call_of, asked)
        # The tool may have changed since it was offered, or be unavailable.
        schemas = await self._store.read_in_thread(_offered_schemas, asked)
        coerce = ArgumentCoercer(schemas[0] if schemas else {}).coerce

        def restored() -> JsonObject | None:
            coerced = coerce(content, self._store.limits.json_depth)
            edited: JsonObject = restore_masked(coerced, call.arguments, call.shown)
            # Python treats 1, 1.0 and True as equal, and a tool may not.
            return None if digest(coerce(edited)) == digest(coerce(call.arguments)) else edited

        try:
            if (edited := await in_thread_if_large([content, call.arguments], restored)) is None:
                return None, None
            requester = replace(caller, org_id=asked.org_id, user_id=asked.user_id)
            spec = await self._resolver.find(requester, call.tool) if asked.status == "pending" else None
            if spec:
                await spec.checked(edited)
        except BadArguments as error:
            raise Problem(422, error.code, f"The edited arguments are invalid. {error.plain}") from None
        masking = [*schemas, *([spec.input_schema] if spec else ())]
        return edited, await in_thread_if_large(edited, lambda: masked_arguments(edited, *masking))


def _turn_when_asked(tx: Tx, asked: InputRow) -> TurnState:
    return history.state_of(tx, turns.get(tx, asked.turn_id), through=asked.seq)


def _offered_schemas(tx: Tx, asked: InputRow) -> list[JsonObject]:
    turn = _turn_when_asked(tx, asked)
    contract = turn.started and ToolCatalog.restore(prompts.get(tx, turn.prompt_hashes[1])).contracts.get(asked.tool)
    return [contract.input_schema] if contract else []


def _is_accessible(caller: Caller, owner_filter: OwnerFilter, row: InputRow) -> bool:
    return row.asked.is_requested_by(caller) or operator_can_access(caller, owner_filter, row.org_id, row.user_id)


def _approver_required(row: InputRow) -> Problem:
    who = "another user" if row.needs_another else "a user"
    return Problem(403, "approver_required", f"This call needs the approval of {who} with the role {row.approver!r}.")


def _resources(tx: Tx, caller: Caller, owner_filter: OwnerFilter, rows: Sequence[InputRow]) -> list[Input]:
    return [_resource(tx, caller, owner_filter, row) for row in rows]


def _with_resolution(tx: Tx, caller: Caller, owner_filter: OwnerFilter, row: InputRow, *, whole: bool = False) -> Input:
    found = _resource(tx, caller, owner_filter, row, whole=whole)
    event = history.event_at(tx, row.thread_key, row.resolved_seq) if row.resolved_seq else None
    if not isinstance(event, InputResolved):
        return found
    if not found.can_approve:
        event = VisibilityFilter.of(caller).event(event)
    # An operator from another organisation is not named.
    name = cross_user.name_of(tx, row.org_id, event.by) if event.by and not event.by_org_id else None
    is_own_answer = (event.by_org_id or row.org_id, event.by) == (caller.org_id, caller.user_id)
    resolution = Resolution(
        by=event.by,
        by_name=name,
        reason=event.reason,
        remember=event.remember,
        by_allowance=event.by_allowance,
        arguments=event.arguments,
        # What another person typed into a form is part of the thread.
        answer=event.answer if found.can_open_thread or is_own_answer else None,
    )
    return found.model_copy(update={"resolution": resolution})


def _describe(settled: Input) -> str:
    """For example, "approved with changes by Ann"."""
    resolution = settled.resolution or Resolution()
    changes = " with changes" if resolution.arguments is not None else ""
    return f"{settled.status}{changes}" + (f" by {resolution.by_name}" if resolution.by_name else "")


def _resource(tx: Tx, caller: Caller, owner_filter: OwnerFilter, row: InputRow, *, whole: bool = False) -> Input:
    request = decode(row.request)["data"] | (_RESTORED if row.kind == "restored" else {})
    if whole and "artifact_id" in request:
        request = decode(artifacts.get(tx, row.thread_key, request["artifact_id"]))
    can_approve = row.asked.can_be_approved_by(caller)
    can_open_thread = (
        _is_accessible(caller, owner_filter, row)
        or shares.is_shared_with(tx, caller, row.thread_key)
        or outside_groups.is_staff_for(tx, caller, row.org_id, row.user_id)
    )
    if not can_open_thread and "untrusted_values" in request:
        request = request | {"untrusted_values": [one | {"source": None} for one in request["untrusted_values"]]}
    may_repeat = row.status == "pending" and request["why"] != "policy"
    recorded = _recorded_outcomes(tx, row, with_notes=can_open_thread or ADMIN in caller.rights) if may_repeat else ()
    return Input(
        # An approver must be able to see what they approve.
        **(request if can_approve else VisibilityFilter.of(caller).data(InputRequested.type, request)),
        status=row.status,
        thread_id=row.thread_id,
        thread_class=row.thread_class,
        turn_id=row.shown_in_turn_id,
        step_thread_id=None if row.own_thread_id == row.thread_id else row.own_thread_id,
        step_id=row.step_id,
        follow_up_turn_id=row.follow_up_turn_id,
        created_at=rfc3339(row.created_ms),
        asked_by=row.user_id,
        asked_by_name=cross_user.name_of(tx, row.org_id, row.user_id),
        approver=row.approver,
        self_approval=not row.needs_another,
        allowance_applies=standing_approvals.allowance_applies(AskingCall.of(row, request)),
        can_approve=can_approve,
        can_open_thread=can_open_thread,
        recorded_outcomes=recorded,
        tool_enabled=row.status != "pending" or row.tool not in rule_state.list_disabled_tools(tx, row.org_id),
    )


def _recorded_outcomes(tx: Tx, row: InputRow, *, with_notes: bool) -> tuple[RecordedOutcome, ...]:
    with suppress(StoreDamaged):  # it must not hide the input
        if isinstance(request := history.event_at(tx, row.thread_key, row.seq), InputRequested):
            events = outcomes.of_earlier_calls(tx, row.thread_key, request.terms.unknown_calls)
            found = (recorded_outcome(tx, row.org_id, event) for event in events)
            return tuple(one if with_notes else one.model_copy(update={"note": None}) for one in found)
    return ()

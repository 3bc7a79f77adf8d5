"""The service that lists tools and rules, enables and disables tools, and explains how a call would be decided."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from turnlog.core.config.loader import suggest
from turnlog.core.errors import Problem
from turnlog.core.identity.caller import Caller, is_id, require
from turnlog.core.provenance.source_history import Provenance, SourceHistory
from turnlog.core.schemas.provenance import Origin
from turnlog.core.schemas.tools import Explanation, RuleList, ToolInfo, ToolList
from turnlog.core.store import history, turns
from turnlog.core.store.calls import rule_state
from turnlog.core.store.identity import users
from turnlog.core.store.row_types import ThreadRow
from turnlog.core.store.store import Store
from turnlog.core.tools.argument_masking import masked_arguments
from turnlog.core.tools.call_context import ToolRuntime
from turnlog.core.tools.conditions import with_utc_times
from turnlog.core.tools.context import ToolContext
from turnlog.core.tools.policy import PolicyInput, combine_outcomes
from turnlog.core.tools.preflight import PREFLIGHT_TIMEOUT_S, facts_of
from turnlog.core.tools.redaction import redact
from turnlog.core.tools.spec import BadArguments, ToolFunction, ToolSpec
from turnlog.util.json_text import JsonObject
from turnlog.util.large_values import in_thread_if_large


@dataclass(frozen=True, slots=True)
class AssumedProvenance:
    """Where an imagined call's values came from. What is given wins over what the thread's newest branch shows."""

    #: The caller must have checked that the admin may read it.
    thread: ThreadRow | None = None
    untrusted: bool | None = None
    origins: Mapping[str, Origin] = field(default_factory=dict)


class ToolService:
    def __init__(self, store: Store, tool_runtime: ToolRuntime) -> None:
        self._store, self._tool_runtime, self._policy = store, tool_runtime, tool_runtime.policy

    async def list(self, caller: Caller) -> ToolList:
        disabled = await self._store.read(rule_state.list_disabled_tools, caller.org_id)
        resolver = self._tool_runtime.resolver
        specs = [spec for spec in (await resolver.of(caller)).specs.values() if not spec.on_demand]
        problems = resolver.problems(caller)
        return ToolList(tools=[_describe(spec, spec.name not in disabled) for spec in specs], problems=problems)

    async def switch(self, caller: Caller, name: str, enabled: bool) -> ToolInfo:
        require(caller, "admin")
        spec = await self._find(caller, name)
        await self._store.write(rule_state.set_tool_enabled, caller, name, enabled)
        return _describe(spec, enabled)

    async def list_for_mcp(self, caller: Caller) -> Sequence[ToolSpec]:
        """The tools that an MCP client may call: those that are enabled, and are turnlog's own or pass through."""
        disabled = await self._store.read(rule_state.list_disabled_tools, caller.org_id)
        specs = (await self._tool_runtime.resolver.of(caller)).specs.values()
        return [spec for spec in specs if spec.is_open_to_clients and spec.name not in disabled]

    def rules(self, caller: Caller) -> RuleList:
        require(caller, "admin")
        return RuleList(rules=[rule.info for rule in self._policy.rules])

    async def explain(
        self,
        admin: Caller,
        name: str,
        arguments: JsonObject,
        *,
        user_id: str | None,
        source: str,
        agent: str,
        facts: JsonObject,
        assumed: AssumedProvenance,
    ) -> Explanation:
        """Evaluate the rules for a call. Missing facts are resolved. The tool is not run; nothing is stored."""
        require(admin, "admin")
        spec, user = await self._find(admin, name), await self._user_to_explain(admin, user_id)
        arguments = await spec.coerced(arguments)
        try:
            normalized = await spec.checked(arguments)
        except BadArguments as error:
            raise Problem(422, error.code, str(error)) from None

        async def run_preflight(function: ToolFunction) -> Any:
            return await asyncio.wait_for(function(arguments, self._context(user, source, agent)), PREFLIGHT_TIMEOUT_S)

        missing = [fact for fact in self._policy.facts_needed(spec) if fact not in facts]
        facts = facts | await facts_of(spec, missing, run_preflight)
        case = PolicyInput(
            spec, normalized, user, source, agent, facts, await self._provenance(spec, arguments, assumed)
        )
        evaluation = await self._policy.run(case, lambda: self._policy.evaluation_of(case))
        scope = rule_state.CallScope(user, spec.effect, assumed.thread.thread_key if assumed.thread else 0)
        tallies = await self._store.read(evaluation.tally, scope)
        outcomes = await self._policy.run(case, lambda: evaluation.outcomes(tallies))
        decision = combine_outcomes(spec, outcomes)
        asks = decision.action in ("ask", "defer")
        shown = await in_thread_if_large(
            normalized, lambda: masked_arguments(with_utc_times(normalized), spec.input_schema)
        )
        return Explanation(
            action=decision.action,
            rule=decision.rule,
            enabled=name not in await self._store.read(rule_state.list_disabled_tools, admin.org_id),
            arguments=shown,
            facts=redact(with_utc_times(facts)),
            untrusted=case.provenance.untrusted,
            origins=dict(case.provenance.origins),
            rules=outcomes,
            approvers=list(decision.approvers) if asks else [],
            self_approval=not (asks and decision.needs_another),
        )

    async def _provenance(self, spec: ToolSpec, arguments: JsonObject, assumed: AssumedProvenance) -> Provenance:
        known = {*arguments, *spec.input_schema.get("properties", ())}
        for name in assumed.origins.keys() - known:
            raise Problem(422, "invalid_request", f"There is no argument {name[:200]!r}. {suggest(name[:200], known)}")
        source_history = SourceHistory()
        if (thread := assumed.thread) and (turn_id := thread.head_turn_id):
            turn = await self._store.read_in_thread(lambda tx: history.state_of(tx, turns.get(tx, turn_id)))
            source_history = await self._tool_runtime.source_histories.source_history(
                self._store, thread.thread_key, turn
            )
        found = await asyncio.to_thread(source_history.provenance_of, arguments, spec.input_schema, shown={})
        origins = {**found.origins, **assumed.origins}
        is_implied = found.untrusted or "untrusted" in origins.values()
        return Provenance(is_implied if assumed.untrusted is None else assumed.untrusted, origins)

    async def _user_to_explain(self, admin: Caller, user_id: str | None) -> Caller:
        """The user to evaluate the rules for. An unknown user is treated as a member."""
        if user_id is None or user_id == admin.user_id:
            return admin
        if not is_id(user_id):
            raise Problem(422, "invalid_request", "A user's id is 1 to 255 printable characters.")
        known = await self._store.read(users.get, admin.org_id, user_id)
        return known.caller(self._tool_runtime.roles) if known else Caller(user_id, admin.org_id)

    async def _find(self, caller: Caller, name: str) -> ToolSpec:
        known = (await self._tool_runtime.resolver.of(caller, name)).specs
        if name not in known:
            raise Problem(404, "not_found", f"There is no tool {name[:200]!r}. {suggest(name[:200], known)}")
        return known[name]

    def _context(self, user: Caller, source: str, agent: str) -> ToolContext:
        return ToolContext(
            user_id=user.user_id,
            org_id=user.org_id,
            thread_id="",
            turn_id="",
            agent=agent,
            source=source,
            idempotency_key="",
            deadline=datetime.now(UTC) + timedelta(seconds=PREFLIGHT_TIMEOUT_S),
            context={},
            deps=self._tool_runtime.deps,
        )


def _describe(spec: ToolSpec, enabled: bool) -> ToolInfo:
    fields = {name: getattr(spec, name) for name in ToolInfo.model_fields.keys() - {"enabled"}}
    return ToolInfo(enabled=enabled, **fields)

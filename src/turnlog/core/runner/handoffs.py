"""Handoffs: the `handoff` tool, and the choice of agent as a turn starts on a branch that has had one.

The call runs after the other calls of its reply. Its result shares a commit with the `handoff_made` event, which holds
the new agent's instructions, tools and model, so the model is never told of a handoff that did not happen.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from turnlog.core.errors import Problem, TurnFailure
from turnlog.core.identity.rights import agent_right, allows
from turnlog.core.identity.roles import Roles
from turnlog.core.log.events import HANDOFF, HandoffMade
from turnlog.core.models.profiles import ModelSelection, ProfileRegistry
from turnlog.core.runner.prompt_builder import PromptBuilder
from turnlog.core.store import branch_agents, profiles
from turnlog.core.store.calls import rule_state
from turnlog.core.store.identity import users
from turnlog.core.store.turn_writer import TurnWriter
from turnlog.core.tools.context import CallInternals, ToolContext, internals_of
from turnlog.core.tools.decorator import tool
from turnlog.core.tools.errors import Denied, InvalidInput, Unavailable
from turnlog.core.tools.registry import builtin
from turnlog.core.tools.spec import ToolSpec

MAX_HANDOFFS = 8

HANDED_OFF = "The conversation is now with the agent {}. Continue as that agent, with its instructions and tools."


def handoff_tool(switcher: Callable[[], "AgentSwitcher"]) -> ToolSpec:
    @tool(name=HANDOFF, effect="read")
    async def handoff(
        ctx: ToolContext,
        agent: Annotated[str, Field(max_length=64)],
        note: Annotated[str | None, Field(max_length=4000, description="What it should know or do first.")] = None,
    ) -> str:
        """Hand the conversation to another agent. It sees everything so far, and answers the user from then on."""
        internals = internals_of(ctx)
        internals.handoff = await switcher().prepare(internals, agent)
        return HANDED_OFF.format(agent)

    return replace(builtin(handoff), hands_off=True)


class AgentSwitcher:
    """Prepares the events that give a turn another agent than the one that it was admitted with.

    - A thread's agent belongs to the branch. An edit or a regenerate from before a handoff does not have it. A fork or
      an import keeps it.
    - Steers, and messages that were queued during the handoff, go to the new agent. An accepted message keeps its agent
      unless a new handoff is made while it is queued.
    - A deferred call runs as the agent that made it. A follow-up counts as naming its schedule's agent. Neither changes
      who answers the user's next message.
    - A handoff ends if the user loses the right to its agent, if no `handoffs` lists that agent any more, or if
      `on_admit` names another. That hook sees the agent that will answer, also in a fork or an import.
    """

    def __init__(
        self, prompt_builder: PromptBuilder, registry: ProfileRegistry, roles: Roles, targets: Collection[str]
    ) -> None:
        self._prompt_builder, self._profiles, self._roles, self._targets = prompt_builder, registry, roles, targets

    async def prepare(self, call: CallInternals, agent: str) -> HandoffMade:
        """The event for a `handoff` call. Raises ToolError, and the turn then keeps its agent."""
        writer = call.writer
        assert writer
        turn = writer.state
        caller = await writer.store.read(users.with_current_rights, self._roles, turn.command.caller)
        if agent not in self._prompt_builder.handoffs_of(turn.agent):
            usable = ", ".join(self._prompt_builder.handoffs_of(turn.agent, caller)) or "none"
            raise InvalidInput(f"You cannot hand off to {agent!r}. The agents that you can hand off to: {usable}.")
        if not allows(caller.rights, right := agent_right(agent)):
            raise Denied(f"The user does not have the right {right!r}, so the conversation stays with you.")
        if len(turn.handoffs) >= MAX_HANDOFFS:
            raise Unavailable(f"This turn has had {MAX_HANDOFFS} handoffs, which is the limit. Answer the user now.")
        disabled = await writer.store.read(rule_state.list_disabled_tools, caller.org_id)
        try:
            selection = await self.model_for(writer, agent)
            instructions, tools = (await self._prompt_builder.build(turn, writer.thread_id, disabled, agent)).prompts
        except TurnFailure as failure:
            raise Unavailable(failure.message) from None
        writer.attach(instructions)
        writer.attach(tools)
        return HandoffMade(
            call_id=call.call_id,
            from_agent=turn.agent,
            agent=agent,
            model=selection.model.name,
            instructions_hash=instructions.hash,
            tools_hash=tools.hash,
            choice=selection.model,
            profile=selection.profile,
        )

    async def start_fields(self, writer: TurnWriter) -> dict[str, Any]:
        """The fields of `TurnStarted` about agents. An earlier turn may have handed off while this one was queued."""
        opening, command = writer.state.opening, writer.state.command
        if not self._targets or command.root:
            return {}
        caller = await writer.store.read(users.with_current_rights, self._roles, command.caller)
        before = await writer.store.read(branch_agents.after_turn, opening.parent_turn_id, caller, self._targets)
        after = before.after_message(opening.named_agent, switches=command.switches_agent)
        # An earlier message may have been cancelled or moved. That must not get this one past `on_admit`.
        if command.agent_is_checked and after.answering != opening.agent:
            new_agents = await writer.store.read(branch_agents.handed_to_since, writer.state.turn_id)
            after = after if after.handed_to in new_agents else after.answered_by(writer.state.agent)
        left = after if branch_agents.moves_branch(opening) else before
        fields: dict[str, Any] = {"named_agent": left.named, "handed_to": left.handed_to}
        if not command.follows_handoffs or after.answering == opening.agent:
            return fields
        if not allows(caller.rights, right := agent_right(after.answering)):
            raise TurnFailure("agent_unavailable", f"This turn needs the right {right!r}, which you do not have.")
        selection = await self.model_for(writer, after.answering)
        return fields | {"agent": after.answering, "choice": selection.model, "profile": selection.profile}

    async def model_for(self, writer: TurnWriter, agent: str) -> ModelSelection:
        """An agent's model under the turn's profile, with the cost cap that the turn has. Raises TurnFailure."""
        turn, profile = writer.state, writer.state.command.profile
        if own_model := self._profiles.agent_models.get(agent):
            # It replaces all the profile's models. It may not reason, so it gets no effort by default.
            cap_only = profile and profile.model_copy(update={"economy": None, "stages": {}})
            return ModelSelection(self._profiles.choose(own_model, turn.command.named_effort), cap_only)
        stored = await writer.store.read(profiles.stored, turn.command.caller.org_id)
        try:
            selection = self._profiles.select(
                stored, profile.name if profile else None, None, turn.opening.effort, is_new_thread=False
            )
        except Problem as problem:
            raise TurnFailure("agent_unavailable", f"The agent {agent!r} has no model. {problem.detail}") from None
        if not (profile and selection.profile):
            return selection
        return selection._replace(profile=selection.profile.model_copy(update={"turn_nano_usd": profile.turn_nano_usd}))

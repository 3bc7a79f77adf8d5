"""The tools that a caller is offered: our own and the agents, never another server's, under names that clients take."""

import re
from collections.abc import Container

from mcp import types

from turnlog.core.agents import DEFAULT_AGENT
from turnlog.core.identity.rights import agent_right, allows
from turnlog.core.schemas.threads import AgentInfo
from turnlog.core.tools.spec import ToolSpec
from turnlog.features.mcp_server.request import Visitor
from turnlog.util.json_text import digest

MAX_NAME_CHARS = 64
HASH_CHARS = 8

# They serve a turn's own model. A client has the skills as prompts, and its own user to ask.
FOR_OUR_MODEL_ALONE = frozenset({"load_skill", "read_skill_file", "ask_user"})
# Each call from outside has a thread of its own, and so would find an empty workspace.
NEED_A_THREAD = "sandbox."

Offer = ToolSpec | AgentInfo


async def offers_to(visitor: Visitor) -> dict[str, Offer]:
    """A turn's token reaches the tools of that turn, and no agent. Any other call is made as the default agent."""
    offers: dict[str, Offer] = {}
    may_call = _may_use(visitor, visitor.grant.agent if visitor.grant else DEFAULT_AGENT)
    for spec in await visitor.services.tools.own(visitor.caller) if may_call else ():
        is_withheld = spec.builtin and (spec.name in FOR_OUR_MODEL_ALONE or spec.name.startswith(NEED_A_THREAD))
        if not (is_withheld or spec.hands_on_work) and (visitor.grant is None or spec.name in visitor.grant.tools):
            offers[_free_name(spec.model_name, offers)] = spec
    for agent in () if visitor.grant else visitor.services.info.agents:
        if _may_use(visitor, agent.name):
            offers[_free_name(f"agent_{agent.name}", offers)] = agent
    return offers


async def list_tools(visitor: Visitor) -> types.ListToolsResult:
    offers = await offers_to(visitor)
    return types.ListToolsResult(
        tools=[
            _describe_tool(name, offer) if isinstance(offer, ToolSpec) else _describe_agent(name, offer)
            for name, offer in offers.items()
        ]
    )


def _may_use(visitor: Visitor, agent: str) -> bool:
    return allows(visitor.caller.rights, agent_right(agent))


def _free_name(wanted: str, taken: Container[str]) -> str:
    name = re.sub(r"[^A-Za-z0-9_-]", "_", wanted)
    if len(name) <= MAX_NAME_CHARS and name not in taken:
        return name
    return f"{name[: MAX_NAME_CHARS - HASH_CHARS - 1]}_{digest(wanted)[:HASH_CHARS]}"


def _describe_tool(name: str, spec: ToolSpec) -> types.Tool:
    """No output schema is declared, since a result that was masked or cut may no longer fit it.

    Nor is `idempotent` passed on as a hint: it holds for one idempotency key, and a new call has a new key.
    """
    is_read = spec.effect == "read"
    annotations = types.ToolAnnotations(
        read_only_hint=is_read,
        destructive_hint=not (is_read or spec.harmless),
        open_world_hint=spec.effect == "send" or spec.untrusted,
    )
    return types.Tool(name=name, description=spec.description, input_schema=spec.input_schema, annotations=annotations)


def _describe_agent(name: str, agent: AgentInfo) -> types.Tool:
    text = {"type": "string", "description": "The whole task or question. The agent remembers no earlier call."}
    return types.Tool(
        name=name,
        description=f"Ask the agent {agent.name!r}, and get its answer. {agent.description}".strip(),
        input_schema={"type": "object", "properties": {"text": text}, "required": ["text"]},
        annotations=types.ToolAnnotations(read_only_hint=False, destructive_hint=True, open_world_hint=True),
    )

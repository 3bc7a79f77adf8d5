"""Serves each skill as an MCP prompt and a resource.

Its body is sent unchanged, and arguments in a separate message.
"""

from urllib.parse import quote

from mcp import MCPError, types

from turnlog.core.errors import ResourceNotFound
from turnlog.features.mcp_server.request import McpRequestContext
from turnlog.features.skills.service import SkillService

ARGUMENT = "arguments"
MEDIA_TYPE = "text/markdown"


async def list_prompts(context: McpRequestContext) -> types.ListPromptsResult:
    argument = types.PromptArgument(name=ARGUMENT, description="What to use the skill on.", required=False)
    skills = await context.services.get(SkillService).usable(context.caller)
    prompts = [types.Prompt(name=skill.name, description=skill.description, arguments=[argument]) for skill in skills]
    return types.ListPromptsResult(prompts=prompts)


async def get_prompt(context: McpRequestContext, params: types.GetPromptRequestParams) -> types.GetPromptResult:
    for skill in await context.services.get(SkillService).usable(context.caller):
        if skill.name == params.name:
            messages = [_user_message(skill.body)]
            if given := [f"{name}: {value}" for name, value in (params.arguments or {}).items() if value]:
                messages.append(_user_message("\n".join(["For this use of the skill:", *given])))
            return types.GetPromptResult(description=skill.description, messages=messages)
    raise ResourceNotFound("prompt", params.name)


async def list_resources(context: McpRequestContext) -> types.ListResourcesResult:
    resources = [
        types.Resource(uri=_uri(skill.name), name=skill.name, description=skill.description, mime_type=MEDIA_TYPE)
        for skill in await context.services.get(SkillService).usable(context.caller)
    ]
    return types.ListResourcesResult(resources=resources)


async def list_templates() -> types.ListResourceTemplatesResult:
    """There are none, but clients ask every server that has resources."""
    return types.ListResourceTemplatesResult(resource_templates=[])


async def read_resource(
    context: McpRequestContext, params: types.ReadResourceRequestParams
) -> types.ReadResourceResult:
    for skill in await context.services.get(SkillService).usable(context.caller):
        if _uri(skill.name) == params.uri:
            contents = types.TextResourceContents(uri=params.uri, text=skill.text, mime_type=MEDIA_TYPE)
            return types.ReadResourceResult(contents=[contents])
    raise MCPError(types.INVALID_PARAMS, "There is no such resource.", {"uri": params.uri})


def _uri(name: str) -> str:
    return f"skill://{quote(name, safe='')}/SKILL.md"


def _user_message(text: str) -> types.PromptMessage:
    return types.PromptMessage(role="user", content=types.TextContent(text=text))

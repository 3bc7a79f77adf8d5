import pytest
from mcp import MCPError

from tests.features.mcp_server.clients import connected

BODY = "Write notes on $ARGUMENTS.\n"
TEXT = f"---\nname: notes\ndescription: Takes notes\n---\n{BODY}"


async def test_a_skill_is_a_prompt_and_one_resource(start, tmp_path, mode):
    folder = tmp_path / "skills" / "notes"
    folder.mkdir(parents=True)
    (folder / "SKILL.md").write_text(TEXT)
    (folder / "more.md").write_text("More.")
    server = await start({"tools": {"skills": [str(folder.parent)]}})
    async with connected(server, mode) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["agent_default"]
        (prompt,), (resource,) = (await client.list_prompts()).prompts, (await client.list_resources()).resources
        assert (prompt.name, prompt.description) == (resource.name, resource.description) == ("notes", "Takes notes")
        body, arguments = (await client.get_prompt("notes", {"arguments": "owls"})).messages
        assert body.content.text.strip() == BODY.strip()
        assert "owls" in arguments.content.text
        assert (await client.get_prompt("notes")).messages == [body]
        assert (await client.read_resource(resource.uri)).contents[0].text == TEXT
        with pytest.raises(MCPError, match="There is no prompt"):
            await client.get_prompt("other")
        with pytest.raises(MCPError, match="no such resource"):
            await client.read_resource("skill://notes/more.md")
